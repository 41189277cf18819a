//! A damaged file is refused or runs. It never panics.

use frit::prelude::*;
use frit_onnx::Model;

use crate::control::{branch, functions};
use crate::training::network;
use crate::writer::*;

fn models() -> [Vec<u8>; 2] {
    let body = Graph::new("sum row", "next next").nodes("next = Add sum row");
    let rest = Graph::new("x", "out")
        .initializer("bounds", &tensor![1])
        .scalar("yes", true)
        .scalar("zero", 0.0)
        .nodes("sizes = Shape x; part = Slice sizes bounds bounds; wide = Unsqueeze x bounds; leaky = local.Twice wide")
        .node(node("shape = Concat part sizes").with("axis", integer(0)))
        .node(node("total sums = Scan zero leaky").with("body", subgraph(&body)).with("num_scan_inputs", integer(1)))
        .node(branch("out = If yes", [&Graph::new("", "y").nodes("y = Reshape sums shape"), &Graph::new("", "total")]));
    [network().model(), rest.model_with(20, functions())]
}

fn load_and_run(bytes: &[u8]) -> frit::Result<()> {
    let (model, inputs) = (Model::from_bytes(bytes)?, [("x", Tensor::ones([2, 1, 2, 2]))]);
    // A damaged size may be valid and huge.
    match model.explain(inputs.clone())?.peak_bytes() {
        ..1_000_000 => frit::eval(model.run(inputs)?.into_vec()),
        _ => Ok(()),
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for bytes in models() {
        load_and_run(&bytes).unwrap();
        (0..bytes.len())
            .for_each(|length| assert!(Model::from_bytes(&bytes[..length]).is_err(), "{length} bytes load"));
    }
}

#[test]
fn changed_bytes_never_panic() {
    frit::seed(0);
    for bytes in models() {
        let draw = |end: usize| Tensor::randint(0, end, [3000]).to_vec::<i64>().unwrap();
        let (places, bits, mut refused) = (draw(bytes.len()), draw(8), 0);
        for (places, bits) in places.chunks(2).zip(bits.chunks(2)) {
            let mut damaged = bytes.clone();
            places.iter().zip(bits).for_each(|(&place, bit)| damaged[place as usize] ^= 1 << bit);
            refused += usize::from(load_and_run(&damaged).is_err());
        }
        assert!((1..1500).contains(&refused), "{refused} were refused");
    }
}
