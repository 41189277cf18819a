// The heart of a tiled product. A workgroup of 16 by 16 threads holds 64 by 64 sums, and adds 16 terms at a time to
// each.

const TILE = 64;
const TERMS = 16;
// More than a tile, so that threads that write down a column meet in few banks.
const PITCH = 68;
const SUMS = 16;
alias Sums = array<Real, SUMS>;

var<workgroup> tile_left: array<Real, TERMS * PITCH>;
var<workgroup> tile_right: array<Real, TERMS * PITCH>;

// Where a thread's sum with this number lies in the tile.
fn row_of(thread: Index, sum: i32) -> Index { return (thread >> 4u) * 4 + (sum >> 2u); }
fn column_of(thread: Index, sum: i32) -> Index { return (thread & 15) * 4 + (sum & 3); }

// Of the four elements that a thread brings in for one side, the row or column and the term of each. Neighbouring
// threads take neighbouring terms if that is how the side lies in memory.
fn line_of(thread: Index, part: i32, along_terms: bool) -> Index {
    return select(thread & 63, (thread >> 4u) + 16 * part, along_terms);
}
fn term_of(thread: Index, part: i32, along_terms: bool) -> Index {
    return select((thread >> 6u) + 4 * part, thread & 15, along_terms);
}
fn slot_of(thread: Index, part: i32, along_terms: bool) -> Index {
    return term_of(thread, part, along_terms) * PITCH + line_of(thread, part, along_terms);
}

// Every thread has written its share of both sides. Afterwards it may write them again.
fn accumulate(before: Sums, thread: Index) -> Sums {
    var sums = before;
    workgroupBarrier();
    for (var term = 0; term < TERMS; term++) { // unroll
        let row = term * PITCH + row_of(thread, 0);
        let column = term * PITCH + column_of(thread, 0);
        for (var sum = 0; sum < 16; sum++) { // unroll
            sums[sum] = fma(tile_left[row + (sum >> 2u)], tile_right[column + (sum & 3)], sums[sum]);
        }
    }
    workgroupBarrier();
    return sums;
}
