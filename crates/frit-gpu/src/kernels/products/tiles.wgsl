// A product of `left(item, row, term)` and `right(item, column, term)`, a tile and a slice of the terms to each
// workgroup.

fn left_part(item: Index, row: Index, first: Index, end: Index, thread: Index) -> array<Real, 4> {
    var parts = array<Real, 4>();
    for (var part = 0; part < 4; part++) { // unroll
        let term = first + term_of(thread, part, LEFT_ALONG_TERMS);
        let own = min(row + line_of(thread, part, LEFT_ALONG_TERMS), rows - 1);
        if (term < end) { parts[part] = left(item, own, term); }
    }
    return parts;
}

fn right_part(item: Index, column: Index, first: Index, end: Index, thread: Index) -> array<Real, 4> {
    var parts = array<Real, 4>();
    for (var part = 0; part < 4; part++) { // unroll
        let term = first + term_of(thread, part, RIGHT_ALONG_TERMS);
        let own = min(column + line_of(thread, part, RIGHT_ALONG_TERMS), columns - 1);
        if (term < end) { parts[part] = right(item, own, term); }
    }
    return parts;
}

fn run(group: Index, thread: Index) {
    let across = quotient(columns + TILE - 1, TILE);
    let down = quotient(rows + TILE - 1, TILE);
    let row = modulo(group, down) * TILE;
    let column = modulo(quotient(group, down), across) * TILE;
    let slice = quotient(group, down * across);
    let item = modulo(slice, items);
    let first = quotient(slice, items) * slice_depth;
    let end = min(first + slice_depth, depth);

    var sums = Sums();
    var lefts = left_part(item, row, first, end, thread);
    var rights = right_part(item, column, first, end, thread);
    for (var term = first; term < end; term += TERMS) {
        for (var part = 0; part < 4; part++) { // unroll
            tile_left[slot_of(thread, part, LEFT_ALONG_TERMS)] = lefts[part];
            tile_right[slot_of(thread, part, RIGHT_ALONG_TERMS)] = rights[part];
        }
        // These loads are under way while the sums are made.
        lefts = left_part(item, row, term + TERMS, end, thread);
        rights = right_part(item, column, term + TERMS, end, thread);
        sums = accumulate(sums, thread);
    }
    for (var sum = 0; sum < 16; sum++) { // unroll
        let own_row = row + row_of(thread, sum);
        let own_column = column + column_of(thread, sum);
        if (own_row < rows && own_column < columns) { deliver(slice, own_row, own_column, sums[sum]); }
    }
}
