//! Llama in plain f64 loops, one position at a time. It shares no code with the model under test.

use std::f64::consts::TAU;

use crate::support::TinyModel;

/// The logits of the token after `tokens`.
pub fn logits(model: &TinyModel, tokens: &[u32]) -> Vec<f64> {
    let hidden = model.size("hidden_size");
    let embedding = weight(model, "model.embed_tokens.weight");
    let mut states: Vec<Vec<f64>> =
        tokens.iter().map(|&token| embedding[token as usize * hidden..][..hidden].to_vec()).collect();

    for layer in 0..model.size("num_hidden_layers") {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for (position, state) in states.iter_mut().enumerate() {
            let input = norm(model, &name("input_layernorm"), state);
            let query = rotate(model, linear(model, &name("self_attn.q_proj"), &input), position);
            keys.push(rotate(model, linear(model, &name("self_attn.k_proj"), &input), position));
            values.push(linear(model, &name("self_attn.v_proj"), &input));
            add(state, &linear(model, &name("self_attn.o_proj"), &attend(model, &query, &keys, &values)));

            let input = norm(model, &name("post_attention_layernorm"), state);
            let [gate, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|part| linear(model, &name(part), &input));
            let inner: Vec<_> = gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            add(state, &linear(model, &name("mlp.down_proj"), &inner));
        }
    }
    let output = if model.config["tie_word_embeddings"] == true { "model.embed_tokens" } else { "lm_head" };
    linear(model, output, &norm(model, "model.norm", states.last().unwrap()))
}

fn attend(model: &TinyModel, query: &[f64], keys: &[Vec<f64>], values: &[Vec<f64>]) -> Vec<f64> {
    let size = model.head_size();
    let group = model.size("num_attention_heads") / model.size("num_key_value_heads");
    let mut mixed = Vec::new();
    for (head, query) in query.chunks(size).enumerate() {
        let start = head / group * size;
        let weights: Vec<_> = keys.iter().map(|key| (dot(query, &key[start..]) / (size as f64).sqrt()).exp()).collect();
        let total: f64 = weights.iter().sum();
        for feature in start..start + size {
            mixed.push(weights.iter().zip(values).map(|(weight, value)| weight * value[feature]).sum::<f64>() / total);
        }
    }
    mixed
}

fn rotate(model: &TinyModel, mut heads: Vec<f64>, position: usize) -> Vec<f64> {
    let half = model.head_size() / 2;
    for head in heads.chunks_mut(2 * half) {
        for pair in 0..half {
            let (sin, cos) = (position as f64 * frequency(model, pair as f64 / half as f64)).sin_cos();
            let (first, second) = (head[pair], head[pair + half]);
            (head[pair], head[pair + half]) = (first * cos - second * sin, second * cos + first * sin);
        }
    }
    heads
}

fn frequency(model: &TinyModel, exponent: f64) -> f64 {
    let rope = model.config.get("rope_parameters").unwrap_or(&model.config["rope_scaling"]);
    let setting = |key: &str| rope.get(key).unwrap_or(&model.config[key]).as_f64().unwrap();
    let frequency = setting("rope_theta").powf(-exponent);
    match rope["rope_type"].as_str().or(rope["type"].as_str()) {
        Some("linear") => frequency / setting("factor"),
        Some("llama3") => {
            let [low, high] = ["low_freq_factor", "high_freq_factor"].map(setting);
            let (wavelength, context) = (TAU / frequency, setting("original_max_position_embeddings"));
            if wavelength < context / high {
                frequency
            } else if wavelength > context / low {
                frequency / setting("factor")
            } else {
                let smooth = (context / wavelength - low) / (high - low);
                frequency * (smooth + (1.0 - smooth) / setting("factor"))
            }
        }
        _ => frequency,
    }
}

fn norm(model: &TinyModel, name: &str, x: &[f64]) -> Vec<f64> {
    let scale = (dot(x, x) / x.len() as f64 + model.config["rms_norm_eps"].as_f64().unwrap()).sqrt();
    x.iter().zip(weight(model, &format!("{name}.weight"))).map(|(x, weight)| x / scale * weight).collect()
}

fn linear(model: &TinyModel, name: &str, x: &[f64]) -> Vec<f64> {
    let mut y: Vec<_> = weight(model, &format!("{name}.weight")).chunks(x.len()).map(|row| dot(row, x)).collect();
    let bias = format!("{name}.bias");
    if model.weights.contains_key(&bias) {
        add(&mut y, &weight(model, &bias));
    }
    y
}

fn weight(model: &TinyModel, name: &str) -> Vec<f64> {
    model.weights[name].values.iter().copied().map(f64::from).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn add(total: &mut [f64], term: &[f64]) {
    total.iter_mut().zip(term).for_each(|(total, term)| *total += term);
}
