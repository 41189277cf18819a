//! Linear attention, which keeps a matrix of keys by values in place of the keys and values themselves.

use frit::{DType, Result, Tensor, s};

use super::{for_each_head, merge_heads, split_heads};
use crate::budget::{NODES_PER_CELL, steps};
use crate::error::require;
use crate::ops::node::Node;
use crate::ops::{Lowering, many};

pub fn attention(node: &mut Node<'_>) -> Result<Lowering> {
    let rules =
        [("gated_delta", [true, true]), ("linear", [false, false]), ("gated", [true, false]), ("delta", [false, true])];
    let needs = node.choice("update_rule", &rules)?;
    require!(
        [node.has(4), node.has(5)] == needs,
        Format,
        "its inputs `decay` and `beta` are not those of its `update_rule`"
    );
    let (query_heads, key_heads) = (node.count("q_num_heads", 1, None)?, node.count("kv_num_heads", 1, None)?);
    let value_heads = Some(node.count("v_num_heads", 0, Some(0))?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    let fits =
        query_heads % key_heads == 0 && value_heads % key_heads == 0 && [query_heads, value_heads].contains(&key_heads);
    require!(
        fits,
        Format,
        "{query_heads} query heads, {key_heads} key heads and {value_heads} value heads do not form groups"
    );
    let scale = node.float("scale", 0.0)?;
    // A hint for kernels that work a chunk at a time.
    node.pass_over("chunk_size");

    many(move |call| {
        let split = |position: usize, heads| split_heads(&call.tensor(position)?.to_dtype(DType::F32), heads);
        let values = split(2, value_heads.into())?;
        let keys = for_each_head(&split(1, key_heads.into())?, &values);
        let queries = split(0, query_heads.into())?.repeat_interleave(value_heads / key_heads, 1);
        let decays = call.get(4).map(|_| split(4, value_heads.into())).transpose()?;
        let rates = call.optional(5)?.map(|rates| split(5, rates.size(2))).transpose()?;
        let ([batch, heads, length, size], past, dtype) = (keys.dims()?, call.optional(3)?, call.tensor(0)?.dtype()?);
        require!([&queries, &values].iter().all(|other| other.size(2) == length), Shape, "the inputs differ in length");
        let state_dtype = past.as_ref().map_or(Ok(dtype), Tensor::dtype)?;

        let shape = [batch, heads, size, values.size(3)];
        let mut state = past.map_or_else(|| Tensor::zeros(shape), |past| past.to_dtype(DType::F32).expand(shape));
        // Each list starts with an empty part, so that it can be joined after no steps.
        let mut outputs = vec![Tensor::zeros((batch, queries.size(1), 0, values.size(3)))];
        let mut states = vec![state.unsqueeze(1).narrow(1, 0, 0)];
        for step in 0..steps(length, NODES_PER_CELL)? {
            let now = |all: &Tensor| all.slice(s![.., .., step]);
            let (key, mut value) = (now(&keys).unsqueeze(-1), now(&values));
            if let Some(decays) = &decays {
                state *= now(decays).exp().unsqueeze(-1);
            }
            if let Some(rates) = &rates {
                value = (value - (&state * &key).sum(2)) * now(rates);
            }
            state += key * value.unsqueeze(2);
            outputs.push((now(&queries).unsqueeze(-1) * for_each_head(&state, &queries)).sum(2).unsqueeze(2));
            states.push(state.unsqueeze(1));
        }
        let scale = if scale == 0.0 { (size.get()? as f64).sqrt().recip() } else { scale };
        let output = merge_heads(&(Tensor::cat(outputs, 2) * scale)).to_dtype(dtype);
        Ok([output, state.to_dtype(state_dtype), Tensor::cat(states, 1).to_dtype(state_dtype)])
    })
}
