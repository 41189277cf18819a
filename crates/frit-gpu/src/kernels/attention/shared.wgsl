// What the kernels of attention have in common. A head is always counted among the query's.

const QUERY = 0;
const KEY = 1;
const VALUE = 2;
const UPSTREAM = 3;

fn query_at(item: Index, head: Index, row: Index) -> Index {
    return item * query_stride0 + head * query_stride1 + row * query_stride2;
}
fn key_at(item: Index, head: Index, row: Index) -> Index {
    return item * key_stride0 + quotient(head, sharing) * key_stride1 + row * key_stride2;
}
fn value_at(item: Index, head: Index, row: Index) -> Index {
    return item * value_stride0 + quotient(head, sharing) * value_stride1 + row * value_stride2;
}
fn result_at(item: Index, head: Index, row: Index, column: Index) -> Index {
    return item * result_stride0 + head * result_stride1 + row * result_stride2 + column * result_stride3;
}
fn number_of(item: Index, head: Index, row: Index) -> Index { return (item * heads + head) * queries + row; }

// How many keys a query sees.
fn reach(row: Index) -> Index { return select(keys, min(keys, row + 1 + keys - queries), IS_CAUSAL); }
fn nothing() -> f32 { return neg_f32(infinity_f32()); }
fn scale() -> f32 { return bitcast<f32>((u32(scale_high) << 16u) | u32(scale_low)); }

fn seen_score(product: f32, item: Index, head: Index, row: Index, column: Index) -> f32 {
    return fma(product, scale(), bias(item, head, row, column));
}
fn score_of(product: f32, item: Index, head: Index, row: Index, column: Index) -> f32 {
    if (row >= queries || column >= reach(row)) { return nothing(); }
    return seen_score(product, item, head, row, column);
}

// `exp(score - shift)`, and 0 where no key counts at all.
fn weight_of(score: f32, shift: f32) -> f32 { return exp_f32(score - select(shift, 0.0f, shift == nothing())); }
fn share_of(sum: f32, total: f32) -> f32 { return select(sum / total, 0.0f, total == 0.0f); }
