// Attention and its gradients for halves, on tensor cores. A warp keeps 16 rows of its own operands in registers, and
// the rows of the other two pass through shared memory, `STEP` at a time. A row is padded with zeros to `SIZE`.

const TILE = 128;
const SUMS = SIZE / 2;
const STEP = SIZE > 64 ? 32 : 64;
// Eight rows then start in different banks.
const PITCH = SIZE + 8;
alias Own = array<u32, SIZE / 4>;
alias Scores = array<f32, STEP / 2>;

// Two operands, and the next rows of both on their way.
var<workgroup> staged: array<u16, 4 * STEP * PITCH>;

fn row_of(thread: Index, sum: i32) -> Index { return thread / 32 * 16 + row_in_warp(thread, sum); }
fn column_of(thread: Index, sum: i32) -> Index { return column_in_warp(thread, sum); }

// Its result is rounded to a half anyway.
fn exp_f32(x: f32) -> f32 {
    f32 power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.442695041f));
    return power;
}

// Null outside the operand.
fn address_of(operand: i32, item: Index, head: Index, row: Index, column: Index) -> const void* {
    if (row >= select(keys, queries, operand == QUERY || operand == UPSTREAM)) { return nullptr; }
    if (column >= select(value_size, head_size, operand == QUERY || operand == KEY)) { return nullptr; }
    if (operand == QUERY) { return address_query(query_at(item, head, row) + column); }
    if (operand == KEY) { return address_key(key_at(item, head, row) + column); }
    if (operand == VALUE) { return address_value(value_at(item, head, row) + column); }
    return upstream_address(item, head, row, column);
}

fn own_rows(operand: i32, item: Index, head: Index, first: Index, thread: Index) -> Own {
    var words = Own();
    for (var word = 0; word < SIZE / 4; word++) { // unroll
        let address = address_of(operand, item, head, first + row_of(thread, 2 * word), column_of(thread, 2 * word));
        if (address) { words[word] = *(const u32*)address; }
    }
    return words;
}

fn staged_at(slot: i32, row: i32, column: i32) -> u32 {
    return u32(__cvta_generic_to_shared(&staged[(slot * STEP + row) * PITCH + column]));
}

// Starts to copy `STEP` rows into a slot.
fn stage(slot: i32, operand: i32, item: Index, head: Index, first: Index, thread: Index) {
    for (var start = 0; start < STEP * SIZE; start += 8 * THREADS) { // unroll
        let at = u32(start + 8 * thread);
        if (at >= STEP * SIZE) { break; }
        let source = address_of(operand, item, head, first + at / SIZE, at % SIZE);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            :: "r"(staged_at(slot, at / SIZE, at % SIZE)), "l"(source), "r"(source ? 16 : 0) : "memory");
    }
}

// After this all copies have arrived, and no thread still reads the slots of the step before.
fn arrive() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    workgroupBarrier();
}

// The dot products of a warp's own rows with those in a slot.
fn products(own: const Own&, slot: i32, thread: Index) -> Scores {
    var scores = Scores();
    let start = staged_at(slot, (thread & 7) + (thread & 16) / 2, thread & 8);
    for (var term = 0; term < SIZE; term += 16) { // unroll
        for (var row = 0; row < STEP; row += 16) { // unroll
            u32 a, b, c, d;
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(start + 2 * (row * PITCH + term)));
            multiply_add(&scores[row / 2], &own[term / 4], a, b);
            multiply_add(&scores[row / 2 + 4], &own[term / 4], c, d);
        }
    }
    return scores;
}

// Adds the rows in a slot, each times its weight rounded to a half.
fn weigh(sums: Sums&, weights: const Scores&, slot: i32, thread: Index) {
    let start = staged_at(slot, thread & 15, (thread & 16) / 2);
    for (var row = 0; row < STEP; row += 16) { // unroll
        var left = array<u32, 4>();
        for (var word = 0; word < 4; word++) { // unroll
            left[word] = packed(weights[row / 2 + 2 * word], weights[row / 2 + 2 * word + 1]);
        }
        for (var column = 0; column < SIZE; column += 16) { // unroll
            u32 a, b, c, d;
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(start + 2 * (row * PITCH + column)));
            multiply_add(&sums[column / 2], &left[0], a, b);
            multiply_add(&sums[column / 2 + 4], &left[0], c, d);
        }
    }
}

// From products to scores, for a warp's 16 rows from `own` and `STEP` rows from `other`. Most need no look at the
// edges.
fn score(scores: Scores&, item: Index, head: Index, own: Index, other: Index, has_queries: bool, thread: Index) {
    let query = select(other, own, has_queries);
    let key = select(own, other, has_queries);
    let is_seen = key + select(16, STEP, has_queries) <= reach(query);
    let is_inside = is_seen && query + select(STEP, 16, has_queries) <= queries;
    for (var is_quick = 0; is_quick < 2; is_quick++) { // unroll
        if (is_quick != is_inside) { continue; }
        for (var at = 0; at < STEP / 2; at++) { // unroll
            let row = query + select(column_in_warp(thread, at), row_in_warp(thread, at), has_queries);
            let column = key + select(row_in_warp(thread, at), column_in_warp(thread, at), has_queries);
            if (is_quick) { scores[at] = seen_score(scores[at], item, head, row, column); }
            else { scores[at] = score_of(scores[at], item, head, row, column); }
        }
    }
}

fn attend_tile(group: Index, thread: Index) {
    let tile = tile_of(group);
    let own = tile[2] + thread / 32 * 16;
    let end = reach(tile[2] + TILE - 1);
    stage(0, KEY, tile[0], tile[1], 0, thread);
    stage(1, VALUE, tile[0], tile[1], 0, thread);
    let query = own_rows(QUERY, tile[0], tile[1], tile[2], thread);
    var sums = Sums();
    var greatest = array<f32, 2>{nothing(), nothing()};
    var totals = array<f32, 2>();
    var slot = 0;
    for (var first = Index(0); first < end; first += STEP, slot ^= 2) {
        arrive();
        stage(slot ^ 2, KEY, tile[0], tile[1], first + STEP, thread);
        stage(slot ^ 3, VALUE, tile[0], tile[1], first + STEP, thread);
        if (own >= queries || first >= reach(own + 15)) { continue; }
        var scores = products(query, slot, thread);
        score(scores, tile[0], tile[1], own, first, true, thread);
        for (var row = 0; row < 2; row++) { // unroll
            var shift = greatest[row];
            for (var at = 2 * row; at < STEP / 2; at += 4) { // unroll
                shift = fmaxf(shift, fmaxf(scores[at], scores[at + 1]));
            }
            shift = team_maximum_f32(shift, thread);
            let kept = weight_of(greatest[row], shift);
            greatest[row] = shift;
            totals[row] *= kept;
            for (var at = 2 * row; at < STEP / 2; at += 4) { // unroll
                scores[at] = weight_of(scores[at], shift);
                scores[at + 1] = weight_of(scores[at + 1], shift);
                totals[row] += scores[at] + scores[at + 1];
            }
            for (var at = 2 * row; at < SIZE / 2; at += 4) { // unroll
                sums[at] *= kept;
                sums[at + 1] *= kept;
            }
        }
        weigh(sums, scores, slot + 1, thread);
    }
    arrive();
    for (var row = 0; row < 2; row++) { // unroll
        let total = team_add_f32(totals[row], thread);
        let share = share_of(1.0f, total);
        for (var at = 2 * row; at < SIZE / 2; at += 4) { // unroll
            sums[at] *= share;
            sums[at + 1] *= share;
        }
        let number = own + row_in_warp(thread, 2 * row);
        if (number < queries && column_of(thread, 0) == 0) {
            store_totals(number_of(tile[0], tile[1], number), log_f32(total) + greatest[row]);
        }
    }
    store_tile(sums, tile, thread);
}

// Adds what one head of the query gives to the gradient of `OPERAND`.
fn add_gradient(sums: Sums&, tile: Tile, head: Index, thread: Index) {
    let has_queries = OPERAND == QUERY;
    let own = tile[2] + thread / 32 * 16;
    let start = select(0, max(tile[2] + queries - keys, 0), IS_CAUSAL && !has_queries);
    let end = select(queries, reach(tile[2] + TILE - 1), has_queries);
    stage(0, select(QUERY, KEY, has_queries), tile[0], head, start, thread);
    stage(1, select(UPSTREAM, VALUE, has_queries), tile[0], head, start, thread);
    let own_scores = own_rows(select(KEY, QUERY, has_queries), tile[0], head, tile[2], thread);
    let own_effects = own_rows(select(VALUE, UPSTREAM, has_queries), tile[0], head, tile[2], thread);
    var slot = 0;
    for (var first = start; first < end; first += STEP, slot ^= 2) {
        arrive();
        stage(slot ^ 2, select(QUERY, KEY, has_queries), tile[0], head, first + STEP, thread);
        stage(slot ^ 3, select(UPSTREAM, VALUE, has_queries), tile[0], head, first + STEP, thread);
        let is_hidden = has_queries ? first >= reach(own + 15) : own >= reach(first + STEP - 1);
        if (own >= result_rows || is_hidden) { continue; }
        var slopes = products(own_scores, slot, thread);
        score(slopes, tile[0], head, own, first, has_queries, thread);
        let effects = OPERAND == VALUE ? Scores() : products(own_effects, slot + 1, thread);
        for (var at = 0; at < STEP / 2; at++) { // unroll
            let row = select(first + column_in_warp(thread, at), own + row_in_warp(thread, at), has_queries);
            slopes[at] = slope_from(slopes[at], effects[at], number_of(tile[0], head, min(row, queries - 1)));
        }
        weigh(sums, slopes, slot + i32(OPERAND == VALUE), thread);
    }
    arrive();
}

fn query_gradient(group: Index, thread: Index) {
    let tile = tile_of(group);
    var sums = Sums();
    add_gradient(sums, tile, tile[1], thread);
    store_tile(sums, tile, thread);
}

fn key_gradient(group: Index, thread: Index) {
    let tile = tile_of(group);
    var sums = Sums();
    for (var head = tile[1] * sharing; head < (tile[1] + 1) * sharing; head++) {
        add_gradient(sums, tile, head, thread);
    }
    store_tile(sums, tile, thread);
}
