//! Inputs, outputs, and the values between them.

use frit::Result;
use frit::prelude::*;
use frit_onnx::{Model, Size};

use crate::writer::*;
use crate::{assert_close, assert_error, run};

fn sum_and_product() -> Result<Model> {
    let graph = Graph::default().input("x", &["batch", "2"]).input("y", &["batch", "?"]).input("scale", &[]);
    let graph = graph.scalar("scale", 2.0).nodes("sum = Add x y; product = Mul x scale");
    Model::from_bytes(&graph.output("sum", &["batch", "2"]).output("product", &["batch", "2"]).model())
}

#[test]
fn inputs_and_outputs_are_described() -> Result<()> {
    let model = sum_and_product()?;
    let described: Vec<_> = model.inputs().iter().map(|input| (input.to_string(), input.is_optional())).collect();
    let expected = [("x: f32 [batch, 2]", false), ("y: f32 [batch, ?]", false), ("scale: f32 []", true)];
    assert_eq!(described, expected.map(|(text, is_optional)| (text.to_string(), is_optional)));
    let sum = &model.outputs()[0];
    assert_eq!((sum.name(), sum.dtype()), ("sum", Some(DType::F32)));
    assert_eq!(sum.shape(), Some(&[Size::Named("batch".into()), Size::Fixed(2)][..]));
    Ok(())
}

#[test]
fn outputs_come_by_name_and_in_order() -> Result<()> {
    let (model, x, y) = (sum_and_product()?, tensor![[1.0, 2.0]], tensor![[10.0]]);
    let outputs = model.run([("y", &y), ("x", &x)])?;
    assert_eq!(outputs.iter().map(|output| output.0).collect::<Vec<_>>(), ["sum", "product"]);
    assert_close(&outputs.get("sum"), &tensor![[11.0, 12.0]]);
    assert_error(outputs.get("total").check(), &["no output `total`", "sum", "product"]);
    assert_close(&outputs.into_vec()[1], &tensor![[2.0, 4.0]]);

    let outputs = model.run([("x", x), ("y", y), ("scale", Tensor::full((), 3.0))])?;
    assert_close(&outputs.get("product"), &tensor![[3.0, 6.0]]);
    Ok(())
}

#[test]
fn a_bad_input_is_named_with_what_was_expected() -> Result<()> {
    let (model, good) = (sum_and_product()?, Tensor::ones([3, 2]));
    let with_y = |y: Tensor| model.run([("x", &good), ("y", &y)]);
    assert_error(model.run([("x", &good)]), &["`y` is missing", "f32 [batch, ?]"]);
    assert_error(model.run([("w", &good)]), &["no input `w`", r#"["x", "y"]"#]);
    assert_error(model.run([("x", &good), ("x", &good)]), &["`x` is given twice"]);
    assert_error(model.run([("x", &Tensor::ones([3, 5])), ("y", &good)]), &["`x` is f32 [3, 5]", "[batch, 2]"]);
    assert_error(with_y(Tensor::ones([3])), &["`y` is f32 [3]", "[batch, ?]"]);
    assert_error(with_y(good.to_dtype(DType::F64)), &["`y` is f64", "f32"]);
    assert_error(with_y(Tensor::ones([1, 2])), &["`y` is f32 [1, 2]", "batch is 3 in `x`"]);
    assert_error(with_y(Tensor::ones([3, 5])), &["node `sum` (Add)", "cannot broadcast"]);
    assert_error(with_y(good.reshape([7])), &["cannot reshape"]);
    Ok(())
}

#[test]
fn empty_tensors_and_scalars_work() {
    let graph = Graph::new("x", "out").initializer("w", &Tensor::ones([2, 3])).nodes("p = MatMul x w; out = Softmax p");
    assert_close(&run(&graph, [Tensor::ones([0, 2])]), &Tensor::ones([0, 3]));
    let graph = Graph::new("x", "out").nodes("s = Shape x; r = Reshape x s; m = ReduceMax r; out = Mul m x");
    assert_close(&run(&graph, [Tensor::full((), 3.0)]), &Tensor::full((), 9.0));
}

#[test]
fn a_constant_may_be_a_number_or_a_list_of_any_length() {
    let list = node("list = Constant").with("value_ints", integers(&Vec::from_iter(0..1000)));
    let graph = Graph::new("", "out").node(list).node(node("half = Constant").with("value_float", float(0.5)));
    assert_close(
        &run(&graph.nodes("real = CastLike list half; out = Mul real half"), []),
        &(Tensor::arange(1000) * 0.5),
    );
}

#[test]
fn one_hot_takes_the_off_value_first() {
    let graph = Graph::new("x", "out").scalar("depth", 3).initializer("values", &tensor![0, 5]);
    assert_close(&run(&graph.nodes("out = OneHot x depth values"), [tensor![1]]), &tensor![[0, 5, 0]]);
}

#[test]
fn arithmetic_on_shapes_is_done_while_recording() -> Result<()> {
    let graph = Graph::new("x", "out shape side")
        .scalar("last", -1)
        .initializer("zero", &tensor![0])
        .initializer("open", &tensor![-1])
        .nodes("sizes = Shape x; count = Gather sizes last")
        .node(node("real = Cast count").with("to", integer(1)))
        .nodes("root = Sqrt real; floor = Floor root; whole = CastLike floor count; side = Unsqueeze whole zero")
        .node(node("wanted = Concat open side side").with("axis", integer(0)))
        .nodes("is_open = Equal wanted open; rows = Slice sizes zero open; shape = Where is_open rows wanted")
        .nodes("out = Reshape x shape");
    let model = Model::from_bytes(&graph.model())?;
    // A trace cannot read values.
    let traced = frit::compile(|[x]| Ok(model.run([("x", x)])?.into_vec())).dynamic(0, 0, "rows");
    for rows in [2, 5] {
        let outputs = traced.call([Tensor::zeros([rows, 9])])?;
        assert_eq!(outputs[0].shape()?, [rows, 3, 3]);
        assert_close(&outputs[1], &tensor![rows as i64, 3, 3]);
    }
    Ok(())
}

#[test]
fn a_shape_may_depend_on_values() {
    let graph = Graph::new("x y", "out").nodes("out = Reshape x y");
    assert_close(&run(&graph, [Tensor::arange(4), tensor![1, 1] * 2]), &tensor![[0, 1], [2, 3]]);
    assert_close(&run(&Graph::new("x", "out").nodes("out = NonZero x"), [tensor![0, 7, 7]]), &tensor![[1, 2]]);
}

#[test]
fn older_opsets_keep_their_meaning() -> Result<()> {
    let graph = Graph::new("x", "out").nodes("out = Softmax x");
    for (opset, weight) in [(12, 0.25), (13, 0.5)] {
        let outputs = Model::from_bytes(&graph.model_with(opset, []))?.run([("x", Tensor::zeros([1, 2, 2]))])?;
        assert_close(&outputs.get("out"), &Tensor::full([1, 2, 2], weight));
    }
    let graph = Graph::new("x", "out").node(node("out = Clip x").with("max", float(1.0)));
    let outputs = Model::from_bytes(&graph.model_with(10, []))?.run([("x", tensor![-4.0, 4.0])])?;
    assert_close(&outputs.get("out"), &tensor![-4.0, 1.0]);
    assert_error(Model::from_bytes(&graph.model_with(11, [])), &["(Clip)", "`max`"]);
    Ok(())
}

#[test]
fn products_of_bytes_are_exact_beyond_the_integers_of_f32() {
    let bytes = |shape: [usize; 2]| Tensor::full(shape, 255).to_dtype(DType::U8);
    let product = run(&Graph::new("x y", "out").nodes("out = MatMulInteger x y"), [bytes([1, 1001]), bytes([1001, 1])]);
    assert_eq!(product.item::<i32>().unwrap(), 255 * 255 * 1001);
}

#[test]
fn the_real_bins_of_a_spectrum_have_no_imaginary_part() {
    let spectrum = run(&Graph::new("x", "out").nodes("out = DFT x"), [tensor![[[1.0], [2.0], [4.0], [8.0]]]]);
    assert_eq!(spectrum.to_vec::<f32>().unwrap(), [15.0, 0.0, -3.0, 6.0, -5.0, 0.0, -3.0, -6.0]);
}

#[test]
fn random_operators_draw_from_the_seeded_generator() -> Result<()> {
    let moments = |node: Message, x: Tensor| {
        let graph = Graph::new("x", "out").scalar("ratio", 0.75).scalar("yes", true).node(node);
        let [first, again] = [(); 2].map(|()| {
            frit::seed(3);
            run(&graph, [x.clone()]).to_dtype(DType::F32)
        });
        assert_close(&first, &again);
        Result::Ok([first.mean(..).item::<f32>()?, first.std(..).item()?])
    };
    let ones = Tensor::ones([20_000]);
    for (node, x, expected) in [
        (node("out = RandomNormalLike x").with("mean", float(3.0)).with("scale", float(2.0)), &ones, [3.0, 2.0]),
        (node("out = RandomUniform").with("shape", integers(&[20_000])).with("low", float(-2.0)), &ones, [-0.5, 0.866]),
        (node("out = Bernoulli x"), &(&ones * 0.2), [0.2, 0.4]),
        (node("out = Dropout x ratio yes"), &ones, [1.0, 1.732]),
        (node("out = Multinomial x").with("sample_size", integer(20_000)), &tensor![[1.0, 4.0]].log(), [0.8, 0.4]),
    ] {
        let moments = moments(node, x.clone())?;
        assert!([0, 1].iter().all(|&at| (moments[at] - expected[at]).abs() < 0.05), "{moments:?} is not {expected:?}");
    }
    Ok(())
}

#[test]
fn nodes_may_come_in_any_order_and_number() {
    let count = 20_000;
    let nodes = (0..count).rev().map(|number| node(&format!("v{} = Add v{number} one", number + 1)));
    let graph =
        nodes.fold(Graph::new("x", &format!("v{count}")), Graph::node).scalar("one", 1).nodes("v0 = Identity x");
    assert_close(&run(&graph, [tensor![5]]), &tensor![20_005]);
}

#[test]
fn outputs_are_a_collection_of_named_tensors() -> Result<()> {
    let model = Model::from_bytes(&Graph::new("x", "b a").nodes("a = Neg x; b = Abs x").model())?;
    let outputs = model.run([("x", tensor![-2])])?;
    assert_eq!((outputs.len(), outputs.is_empty()), (2, false));
    assert_eq!((outputs.contains("a"), outputs.contains("x")), (true, false));
    assert!(outputs.names().eq(["b", "a"]) && (&outputs).into_iter().map(|(name, _)| name).eq(["b", "a"]));
    assert!(outputs.into_iter().map(|(name, _)| name).eq(["b", "a"]));
    assert_ne!(model.outputs()[0], model.outputs()[1]);
    Ok(())
}

#[test]
fn a_constant_with_no_number_is_zero() {
    let constant = node("out = Constant").with("value_int", message().integer(20, 2));
    assert_close(&run(&Graph::new("", "out").node(constant), []), &Tensor::full((), 0));
}
