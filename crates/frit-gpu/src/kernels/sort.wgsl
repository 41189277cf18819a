// A stable merge sort, in which each thread finds where one element goes. Of each run only the first `kept` are moved.

// Sorts the first runs by counting.
fn rank_at(at: Index) {
    let own = modulo(at, length);
    let start = place_input(quotient(at, length));
    let first = own - modulo(own, RUN);
    let key = key_of(load_input(start + own * input_stride0));
    var rank = Index(0);
    for (var other = first; other < min(first + RUN, length); other++) {
        let other_key = key_of(load_input(start + other * input_stride0));
        rank += Index(other_key < key || (other_key == key && other < own));
    }
    store_new_keys(at - own + first + rank, key);
    store_new_order(at - own + first + rank, Position(own));
}

// Merges pairs of runs of `width`, by searching the other for each element of one.
fn merge_at(at: Index) {
    let taken = min(width, kept);
    let run_count = quotient(length + width - 1, width);
    let within = modulo(at, taken);
    let number = modulo(quotient(at, taken), run_count);
    let start = quotient(at, taken * run_count) * length;
    if (number * width + within >= length) { return; }
    let key = load_keys(start + number * width + within);
    let other = (number ^ 1) * width;
    var low = Index(0);
    var high = min(length - other, taken);
    while (low < high) {
        let middle = (low + high) >> 1u;
        let other_key = load_keys(start + other + middle);
        if (other_key < key || (other_key == key && (number & 1) == 1)) { low = middle + 1; } else { high = middle; }
    }
    if (within + low >= kept) { return; }
    let spot = start + (number & ~1) * width + within + low;
    store_new_keys(spot, key);
    store_new_order(spot, load_order(start + number * width + within));
}

fn collect_at(at: Index) {
    let position = Index(load_order(place_order(at)));
    store_values(at, load_input(place_input(at) + position * input_stride0));
    store_positions(at, i64(position));
}
