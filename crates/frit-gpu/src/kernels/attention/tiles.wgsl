// Attention and its gradients in tiles. A workgroup makes 64 rows and 64 columns of a result. For each 64 rows of the
// other side it works out a tile of scores, which is never stored, and adds its product with those rows.

// The item, head, first row and first column of a workgroup.
alias Tile = array<Index, 4>;

// 0 outside the operand.
fn element(operand: i32, item: Index, head: Index, row: Index, column: Index) -> f32 {
    if (operand == QUERY && row < queries && column < head_size) {
        return load_query(query_at(item, head, row) + column * query_stride3);
    } else if (operand == KEY && row < keys && column < head_size) {
        return load_key(key_at(item, head, row) + column * key_stride3);
    } else if (operand == VALUE && row < keys && column < value_size) {
        return load_value(value_at(item, head, row) + column * value_stride3);
    } else if (operand == UPSTREAM && row < queries && column < value_size) {
        return upstream_element(item, head, row, column);
    }
    return 0.0f;
}

// The dot products of 64 rows of one operand with 64 of another.
fn products(own: i32, other: i32, item: Index, head: Index, own_row: Index, other_row: Index, thread: Index) -> Sums {
    var sums = Sums();
    for (var first = Index(0); first < select(value_size, head_size, own == QUERY || own == KEY); first += TERMS) {
        for (var part = 0; part < 4; part++) { // unroll
            let row = line_of(thread, part, true);
            let column = first + term_of(thread, part, true);
            tile_left[slot_of(thread, part, true)] = element(own, item, head, own_row + row, column);
            tile_right[slot_of(thread, part, true)] = element(other, item, head, other_row + row, column);
        }
        sums = accumulate(sums, thread);
    }
    return sums;
}

// Adds the product of a tile of weights with 64 rows of an operand, in the columns of `tile`.
fn weigh(before: Sums, given: Sums, operand: i32, tile: Tile, head: Index, row: Index, thread: Index) -> Sums {
    var sums = before;
    var weights = given;
    for (var first = 0; first < TILE; first += TERMS) {
        let term = column_of(thread, 0) - first;
        if (term >= 0 && term < TERMS) {
            for (var sum = 0; sum < 16; sum++) { // unroll
                tile_left[(term + (sum & 3)) * PITCH + row_of(thread, sum)] = weights[sum];
            }
        }
        for (var part = 0; part < 4; part++) { // unroll
            let own_row = row + first + term_of(thread, part, false);
            let own_column = tile[3] + line_of(thread, part, false);
            tile_right[slot_of(thread, part, false)] = element(operand, tile[0], head, own_row, own_column);
        }
        sums = accumulate(sums, thread);
    }
    return sums;
}

// The last rows, which see the most keys, go first.
fn tile_of(group: Index) -> Tile {
    let across = max(quotient(result_columns + TILE - 1, TILE), 1);
    let down = quotient(result_rows + TILE - 1, TILE);
    let matrices = quotient(groups, across * down);
    var tile = Tile();
    tile[0] = quotient(modulo(group, matrices), result_heads);
    tile[1] = modulo(group, result_heads);
    tile[2] = (down - 1 - quotient(group, matrices * across)) * TILE;
    tile[3] = modulo(quotient(group, matrices), across) * TILE;
    return tile;
}

fn store_tile(given: Sums, tile: Tile, thread: Index) {
    var sums = given;
    for (var sum = 0; sum < SUMS; sum++) { // unroll
        let row = tile[2] + row_of(thread, sum);
        let column = tile[3] + column_of(thread, sum);
        if (row < result_rows && column < result_columns) {
            store_result(result_at(tile[0], tile[1], row, column), sums[sum]);
        }
    }
}

fn attend_tile(group: Index, thread: Index) {
    let tile = tile_of(group);
    var sums = Sums();
    var greatest = array<f32, 4>();
    var totals = array<f32, 4>();
    for (var row = 0; row < 4; row++) { // unroll
        greatest[row] = nothing();
    }
    for (var first = Index(0); first < reach(tile[2] + TILE - 1); first += TILE) {
        var scores = products(QUERY, KEY, tile[0], tile[1], tile[2], first, thread);
        for (var row = 0; row < 4; row++) { // unroll
            var shift = greatest[row];
            for (var sum = 4 * row; sum < 4 * row + 4; sum++) { // unroll
                let key = first + column_of(thread, sum);
                scores[sum] = score_of(scores[sum], tile[0], tile[1], tile[2] + row_of(thread, sum), key);
                shift = maximum_f32(shift, scores[sum]);
            }
            shift = team_maximum_f32(shift, thread);
            let kept = weight_of(greatest[row], shift);
            greatest[row] = shift;
            totals[row] *= kept;
            for (var sum = 4 * row; sum < 4 * row + 4; sum++) { // unroll
                scores[sum] = weight_of(scores[sum], shift);
                totals[row] += scores[sum];
                sums[sum] *= kept;
            }
        }
        sums = weigh(sums, scores, VALUE, tile, tile[1], first, thread);
    }
    for (var row = 0; row < 4; row++) { // unroll
        let total = team_add_f32(totals[row], thread);
        for (var sum = 4 * row; sum < 4 * row + 4; sum++) { // unroll
            sums[sum] = share_of(sums[sum], total);
        }
        let own = tile[2] + row_of(thread, 4 * row);
        if (own < queries && tile[3] + column_of(thread, 0) == 0) {
            store_totals(number_of(tile[0], tile[1], own), log_f32(total) + greatest[row]);
        }
    }
    store_tile(sums, tile, thread);
}

// For one query and one key: the weight if `OPERAND` is the value, and else the gradient of their product.
fn slope_from(score: f32, effect: f32, number: Index) -> f32 {
    let weight = weight_of(score, load_totals(number));
    if (OPERAND == VALUE) { return weight; }
    return scale() * weight * (effect - load_means(number));
}

fn slope_of(product: f32, effect: f32, item: Index, head: Index, row: Index, column: Index) -> f32 {
    if (row >= queries || column >= reach(row)) { return 0.0f; }
    return slope_from(seen_score(product, item, head, row, column), effect, number_of(item, head, row));
}

fn query_gradient(group: Index, thread: Index) {
    let tile = tile_of(group);
    var sums = Sums();
    for (var first = Index(0); first < reach(tile[2] + TILE - 1); first += TILE) {
        var slopes = products(QUERY, KEY, tile[0], tile[1], tile[2], first, thread);
        var effects = products(UPSTREAM, VALUE, tile[0], tile[1], tile[2], first, thread);
        for (var sum = 0; sum < 16; sum++) { // unroll
            let row = tile[2] + row_of(thread, sum);
            slopes[sum] = slope_of(slopes[sum], effects[sum], tile[0], tile[1], row, first + column_of(thread, sum));
        }
        sums = weigh(sums, slopes, KEY, tile, tile[1], first, thread);
    }
    store_tile(sums, tile, thread);
}

// Of the key or of the value, whose rows are those of the tile.
fn key_gradient(group: Index, thread: Index) {
    let tile = tile_of(group);
    var sums = Sums();
    for (var head = tile[1] * sharing; head < (tile[1] + 1) * sharing; head++) {
        for (var first = select(0, max(tile[2] + queries - keys, 0), IS_CAUSAL); first < queries; first += TILE) {
            var slopes = products(KEY, QUERY, tile[0], head, tile[2], first, thread);
            var effects = Sums();
            if (OPERAND == KEY) { effects = products(VALUE, UPSTREAM, tile[0], head, tile[2], first, thread); }
            for (var sum = 0; sum < 16; sum++) { // unroll
                let row = first + column_of(thread, sum);
                slopes[sum] = slope_of(slopes[sum], effects[sum], tile[0], head, row, tile[2] + row_of(thread, sum));
            }
            sums = weigh(sums, slopes, select(UPSTREAM, QUERY, OPERAND == KEY), tile, head, first, thread);
        }
    }
    store_tile(sums, tile, thread);
}
