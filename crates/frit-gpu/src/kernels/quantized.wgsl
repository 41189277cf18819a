// Weights in panels of 16 rows. `frit_ir::quantized` says how they lie there, and what each format's bytes mean.
//
// `block` is the word at which a panel's blocks start, and `lane` is the row within the panel. A weight is number
// `within` of the 32 in the block's `part`.

// A block's words start at its byte `first`.
fn field(block: Index, lane: Index, first: Index, byte: Index, shift: Index, count: u32) -> u32 {
    let word = load_panels(block + 4 * first + 16 * ((byte - first) >> 2u) + lane);
    return (word >> u32(8 * ((byte - first) & 3) + shift)) & ((1u << count) - 1u);
}
fn scale_at(block: Index, lane: Index, byte: Index) -> f32 {
    return decode_f16(load_panels(block + 4 * byte + (lane >> 1u)) >> u32(16 * (lane & 1)), 0u);
}
fn nibble(block: Index, lane: Index, first: Index, start: Index, within: Index) -> u32 {
    return field(block, lane, first, start + (within & 15), 4 * (within >> 4u), 4u);
}
fn five_bits(block: Index, lane: Index, first: Index, within: Index) -> u32 {
    let fifth = field(block, lane, first, first + (within & 3), within >> 2u, 1u);
    return nibble(block, lane, first, first + 4, within) | (fifth << 4u);
}
// Eight scales and eight minimums of six bits share twelve bytes.
fn six_bits(block: Index, lane: Index, part: Index, kind: Index) -> f32 {
    let byte = field(block, lane, 4, 4 + 4 * kind + (part & 3), 0, 8u);
    let late = field(block, lane, 4, 12 + (part & 3), 4 * kind, 4u) | ((byte >> 6u) << 4u);
    return f32(select(late, byte & 63u, part < 4));
}
fn scaled(block: Index, lane: Index, part: Index, code: u32) -> f32 {
    let least = scale_at(block, lane, 2) * six_bits(block, lane, part, 1);
    return scale_at(block, lane, 0) * six_bits(block, lane, part, 0) * f32(code) - least;
}

fn weight_q8_0(block: Index, lane: Index, part: Index, within: Index) -> f32 {
    return scale_at(block, lane, 0) * f32(decode_i8(field(block, lane, 2, 2 + within, 0, 8u), 0u));
}
fn weight_q4_0(block: Index, lane: Index, part: Index, within: Index) -> f32 {
    return scale_at(block, lane, 0) * (f32(nibble(block, lane, 2, 2, within)) - 8.0f);
}
fn weight_q4_1(block: Index, lane: Index, part: Index, within: Index) -> f32 {
    return scale_at(block, lane, 0) * f32(nibble(block, lane, 4, 4, within)) + scale_at(block, lane, 2);
}
fn weight_q5_0(block: Index, lane: Index, part: Index, within: Index) -> f32 {
    return scale_at(block, lane, 0) * (f32(five_bits(block, lane, 2, within)) - 16.0f);
}
fn weight_q5_1(block: Index, lane: Index, part: Index, within: Index) -> f32 {
    return scale_at(block, lane, 0) * f32(five_bits(block, lane, 4, within)) + scale_at(block, lane, 2);
}
fn weight_q4_k(block: Index, lane: Index, part: Index, within: Index) -> f32 {
    return scaled(block, lane, part, field(block + 128 * (part >> 1u), lane, 16, 16 + within, 4 * (part & 1), 4u));
}
fn weight_q5_k(block: Index, lane: Index, part: Index, within: Index) -> f32 {
    let low = field(block + 128 * (part >> 1u), lane, 48, 48 + within, 4 * (part & 1), 4u);
    return scaled(block, lane, part, low | (field(block, lane, 16, 16 + within, part, 1u) << 4u));
}
fn weight_q6_k(block: Index, lane: Index, part: Index, within: Index) -> f32 {
    let low = field(block + 256 * (part >> 2u) + 128 * (part & 1), lane, 0, within, 2 * (part & 2), 4u);
    let high = field(block + 128 * (part >> 2u), lane, 128, 128 + within, 2 * (part & 3), 2u);
    let scale = decode_i8(field(block, lane, 192, 192 + 2 * part + (within >> 4u), 0, 8u), 0u);
    return scale_at(block, lane, 208) * f32(scale) * (f32(low | (high << 4u)) - 32.0f);
}

// Weight `32 * run + within` of a row.
fn weight_in_run(row: Index, number: Index, within: Index) -> f32 {
    let block = (row >> 4u) * panel_words + quotient(number, PARTS) * BLOCK_WORDS;
    return weight_in_block(block, row & 15, modulo(number, PARTS), within);
}
fn weight_at(row: Index, column: Index) -> f32 { return weight_in_run(row, column >> 5u, column & 31); }

// As the factors of a product.
fn left(item: Index, own: Index, term: Index) -> f32 { return load_left(own * left_stride0 + term * left_stride1); }
fn right(item: Index, own: Index, term: Index) -> f32 {
    if (IS_TRANSPOSED) { return weight_at(own, term); }
    return weight_at(term, own);
}

// As one term of a product with few rows: 32 weights, whose words are each loaded once.
fn dot_of_run(row: Index, column: Index, number: Index) -> f32 {
    var sum = 0.0f;
    for (var within = 0; within < 32; within += LANES) { // unroll
        var values = loads_left(row * left_stride0 + (32 * number + within) * left_stride1);
        for (var lane = 0; lane < LANES; lane++) { // unroll
            sum = fma(values[lane], weight_in_run(column, number, within + lane), sum);
        }
    }
    return sum;
}

fn dequantize_at(at: Index) {
    let row = quotient(at, length);
    store_result(at, weight_at(quotient(row, rows) * padded_rows + modulo(row, rows), modulo(at, length)));
}

fn gather_at(at: Index) {
    let row = checked(load_index(quotient(at, length) * index_stride0));
    if (row >= 0) { store_result(at, weight_at(row, modulo(at, length))); }
}
