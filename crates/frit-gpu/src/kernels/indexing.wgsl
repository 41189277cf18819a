// The function of each thread in a gather or a scatter. `place_table` leaves out the axis that is indexed.

fn gather_at(at: Index) {
    let chosen = checked(load_index(place_index(at)));
    if (chosen >= 0) { store_result(at, load_table(place_table(at) + chosen * table_stride0)); }
}

fn weighted_gather_at(at: Index) {
    let output = modulo(quotient(at, inner), outputs);
    var sum = Real(0);
    for (var term = Index(0); term < terms; term++) {
        let chosen = checked(load_index(output * index_stride0 + term * index_stride1));
        let weight = load_weights(output * weights_stride0 + term * weights_stride1);
        if (chosen >= 0) { sum = fma(weight, Real(load_table(place_table(at) + chosen * table_stride0)), sum); }
    }
    store_result(at, sum);
}

fn check_at(at: Index) { checked(load_index(place_index(at))); }

// Each line of the index has been sorted. The thread at the start of each run of equal keys takes all of that run in
// order, so a result needs no atomics and is the same every time.
fn scatter_at(at: Index) {
    let first = place_sorted(at);
    let end = first - modulo(first, length) + length;
    let key = load_keys(first);
    if (modulo(first, length) > 0 && load_keys(first - 1) == key) { return; }
    let spot = place_table(at) + Index(key) * table_stride0;
    var value = load_table(spot);
    for (var next = first; next < end && load_keys(next) == key; next++) {
        value = scattered(value, load_source(place_source(at) + Index(load_order(next)) * source_stride0));
    }
    store_table(spot, value);
}
