// The heart of a tiled product of halves on tensor cores, in place of `tile.wgsl`'s. A warp has 16 rows and 32 columns.

fn row_of(thread: Index, sum: i32) -> Index { return thread / 64 * 16 + row_in_warp(thread, sum); }
fn column_of(thread: Index, sum: i32) -> Index { return (thread & 32) + column_in_warp(thread, sum); }

fn two_terms(side: const Real*, term: i32, line: Index) -> u32 {
    return packed(side[term * PITCH + line], side[(term + 1) * PITCH + line]);
}

fn accumulate(before: Sums, thread: Index) -> Sums {
    var sums = before;
    var left = array<u32, 4>();
    workgroupBarrier();
    for (var word = 0; word < 4; word++) { // unroll
        left[word] = two_terms(&tile_left[0], column_in_warp(thread, 2 * word), row_of(thread, 2 * word));
    }
    for (var sum = 0; sum < 16; sum += 4) { // unroll
        let term = column_in_warp(thread, 0);
        let column = (thread & 32) + 2 * sum + row_in_warp(thread, 0);
        let right = &tile_right[0];
        multiply_add(&sums[sum], &left[0], two_terms(right, term, column), two_terms(right, term + 8, column));
    }
    workgroupBarrier();
    return sums;
}
