// Attention for a few queries: one query and one slice of the keys to each workgroup.

var<workgroup> row_weights: array<f32, THREADS>;

fn attend_row(group: Index, thread: Index) {
    let number = quotient(group, slices);
    let row = modulo(number, queries);
    let head = modulo(quotient(number, queries), heads);
    let item = quotient(number, queries * heads);
    let start = modulo(group, slices) * slice_keys;
    let end = min(start + slice_keys, reach(row));
    // A team shares the keys for one vector of the result.
    let column = team_number(0, thread) * LANES;
    var greatest = nothing();
    var total = 0.0f;
    var sums = array<f32, LANES>();
    for (var first = start; first < end; first += THREADS) {
        var score = nothing();
        if (first + thread < end) {
            var product = 0.0f;
            for (var at = Index(0); at < head_size; at += LANES) { // unroll 8
                var lefts = loads_query(query_at(item, head, row) + at * query_stride3);
                var rights = loads_key(key_at(item, head, first + thread) + at * key_stride3);
                for (var lane = 0; lane < LANES; lane++) { // unroll
                    product = fma(lefts[lane], rights[lane], product);
                }
            }
            score = score_of(product, item, head, row, first + thread);
        }
        let shift = maximum_f32(greatest, everyone_maximum_f32(score, thread));
        let kept = weight_of(greatest, shift);
        greatest = shift;
        row_weights[thread] = weight_of(score, shift);
        total = fma(total, kept, row_weights[thread]);
        workgroupBarrier();
        for (var lane = 0; lane < LANES; lane++) { // unroll
            sums[lane] *= kept;
        }
        let count = select(0, min(THREADS, end - first), column < value_size);
        for (var other = team_member(thread); other < count; other += TEAM) { // unroll 8
            var values = loads_value(value_at(item, head, first + other) + column * value_stride3);
            for (var lane = 0; lane < LANES; lane++) { // unroll
                sums[lane] = fma(row_weights[other], values[lane], sums[lane]);
            }
        }
        workgroupBarrier();
    }
    total = everyone_add_f32(total, thread);
    for (var lane = 0; lane < LANES; lane++) { // unroll
        let sum = team_add_f32(sums[lane], thread);
        if (team_member(thread) == 0 && column < value_size) {
            let at = result_at(item, head, row, column + lane) + modulo(group, slices) * value_size;
            store_result(at, share_of(sum, total));
        }
    }
    if (thread == 0) { store_totals(group, log_f32(total) + greatest); }
}

// Joins the slices, each of which is a result of its own.
fn join_at(at: Index) {
    let number = quotient(at, columns);
    let column = modulo(at, columns);
    var greatest = nothing();
    for (var slice = number * slices; slice < (number + 1) * slices; slice++) {
        greatest = maximum_f32(greatest, load_partial_totals(slice));
    }
    var total = 0.0f;
    var sum = 0.0f;
    for (var slice = number * slices; slice < (number + 1) * slices; slice++) {
        let weight = weight_of(load_partial_totals(slice), greatest);
        total += weight;
        sum = fma(weight, load_partials(slice * columns + column), sum);
    }
    store_result(place_result(at), share_of(sum, total));
    if (column == 0) { store_totals(number, log_f32(total) + greatest); }
}
