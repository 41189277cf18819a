// Tensor cores, which only CUDA has, so this may hold C++. `HALF` is replaced with `f16` or `bf16`.
//
// A warp holds 16 rows of a matrix. Of each 8 columns a thread has four elements: two neighbours, and the two that are
// eight rows further down. As halves, each two neighbours are one word.

fn row_in_warp(thread: Index, element: i32) -> i32 { return i32(thread & 31) / 4 + (element & 2) * 4; }
fn column_in_warp(thread: Index, element: i32) -> i32 { return i32(thread & 3) * 2 + element % 2 + element / 4 * 8; }

fn packed(low: f32, high: f32) -> u32 {
    u32 word;
    asm("cvt.rn.HALFx2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

// Adds to 8 columns the product of 16 columns with 8 rows of 16, in which each thread has two words.
fn multiply_add(sums: f32*, left: const u32*, first: u32, second: u32) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.HALF.HALF.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(first), "r"(second));
}
