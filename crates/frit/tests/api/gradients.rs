//! Kinds of fault that gradients are prone to, and what `backward` keeps, refuses and lets go.

use frit::prelude::*;
use frit::{Grads, nn};

use crate::{assert_is, assert_within, data, floats};

/// The gradient of the sum of the result.
#[track_caller]
fn gradients<const N: usize>(inputs: [Tensor; N], function: impl FnOnce([Tensor; N]) -> Tensor) -> [Tensor; N] {
    let parameters = inputs.map(Var::param);
    let grads = function(parameters.each_ref().map(Var::get)).sum(..).backward().unwrap();
    parameters.map(|parameter| grads.get(&parameter).unwrap())
}

#[track_caller]
fn gradient(input: Tensor, function: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    let [gradient] = gradients([input], |[x]| function(x));
    gradient
}

#[track_caller]
fn assert_refused(loss: Tensor, message: &str) {
    let error = loss.backward().unwrap_err().to_string();
    assert!(error.starts_with(message), "{error}");
}

#[test]
fn saturation_and_zeros_stay_finite() {
    assert_is(gradient(tensor![11.0, 20.0, 100.0], |x| x.gelu_tanh()), [1, 1, 1]);
    assert_is(gradient(tensor![30.0, 100.0], |x| x.softplus()), [1, 1]);
    assert_is(gradient(tensor![-200.0, 200.0], |x| x.sigmoid() + x.silu()), [0, 1]);
    assert_is(gradient(tensor![0.0, 0.0], |x| x.softmax(0).slice(s![0])), [0.25, -0.25]);
    assert_is(gradient(tensor![0.0], |x| x.pow(2) + x.pow(1.5) + x.norm(..)), [0]);
    let [of_base, of_exponent] = gradients([tensor![0.0], tensor![1.0]], |[a, b]| a.pow(b));
    assert_is(Tensor::cat([of_base, of_exponent], 0), [1, 0]);
    assert_is(gradient(tensor![3.0, 0.0, 2.0], |x| x.cumprod(0)), [1, 9, 0]);
    assert_is(tensor![2.0, -3.0, 4.0].prod(0), [-24]);
    assert_is(gradient(tensor![2.0, -3.0, 4.0], |x| x.prod(0)), [-12, 8, -6]);
}

#[test]
fn every_use_and_every_tie_gets_its_share() {
    assert_is(gradient(tensor![5.0, 6.0], |x| x.gather(0, tensor![0, 0, 1]) * tensor![1, 2, 4]), [3, 4]);
    assert_is(gradient(tensor![3.0, 1.0, 3.0], |x| x.max(0)), [0.5, 0.0, 0.5]);
    assert_is(gradient(tensor![[3.0, 3.0], [3.0, 1.0]], |x| x.max(..) * 3), [1, 1, 1, 0]);
    assert_is(gradient(data(&[1, 1, 2]), |x| x.interpolate([4]).sum(..) + x.sum(..)), [3, 3]);
    assert_is(gradient(data(&[1, 1, 2]), |x| x.sum(..) + x.interpolate([4]).sum(..)), [3, 3]);
    for part in gradients([data(&[2, 2]), data(&[2, 2])], |parts| Tensor::cat(parts, 0)) {
        assert_eq!((part.shape().unwrap(), floats(&part)), (vec![2, 2], vec![1.0; 4]));
    }
    let scattered = |[x, source]: [Tensor; 2]| x.scatter_add(1, tensor![[2, 0]], source) * tensor![[1, 2, 3, 4]];
    assert_is(Tensor::cat(gradients([data(&[1, 4]), data(&[1, 2])], scattered), 1), [1, 2, 3, 4, 3, 1]);
    assert_is(gradient(data(&[2]), |x| Tensor::zeros([1]).scatter(0, tensor![0, 0], x)), [0, 1]);
    assert_is(gradient(data(&[4, 3]), |x| Tensor::ones([0, 4]).matmul(x)), [0; 12]);
}

#[test]
fn windows() {
    let grouped =
        |weight| nn::Convolution::new().groups(4).stride(2).padding(1).apply(Tensor::ones([1, 4, 4, 4]), weight);
    assert_eq!(
        floats(&gradient(data(&[4, 1, 3, 3]), grouped)),
        [1.0, 2.0, 2.0, 2.0, 4.0, 4.0, 2.0, 4.0, 4.0].repeat(4)
    );
    let overhanging = gradient(data(&[4]), |x| nn::Pooling::new([3]).stride(2).ceil_mode().average(x));
    assert_within(&overhanging, &[1.0 / 3.0, 1.0 / 3.0, 5.0 / 6.0, 0.5], 1e-7);
    assert_is(gradient(data(&[6]), |x| x.unfold(0, 5, 1)), [1, 2, 2, 2, 2, 1]);
    assert_is(gradient(data(&[6]), |x| x.unfold(0, 2, 3)), [1, 1, 0, 1, 1, 0]);
}

/// These chains are linear, so the gradient of `y · f(x)` has the same product with `x`. In whole numbers that is exact.
#[test]
fn random_chains_of_views_are_transposed_exactly() -> frit::Result<()> {
    for seed in 0..300 {
        frit::seed(seed);
        let whole = |shape: Vec<usize>| Tensor::randint(-3, 4, shape).to_dtype(DType::F32);
        let mut draws = Tensor::randint(0, 840, [64]).to_vec::<i64>()?.into_iter().cycle();
        let mut below = move |limit: usize| draws.next().unwrap() as usize % limit.max(1);
        let x = whole(vec![1 + below(4), 1 + below(7), 4]);
        let mut step = |x: Tensor| {
            let (axis, other) = (below(x.rank().unwrap()), below(x.rank().unwrap()));
            let size = x.size(axis).get().unwrap();
            let changed = match below(9) {
                0 => x.transpose(axis, other).flip(axis),
                1 => x.slice(s![below(2)..;[2, -1, -2, 3][below(4)]]),
                2 => x.unfold(axis, 1 + below(size), 1 + below(3)),
                3 => x.repeat_interleave(2, axis),
                4 => Tensor::cat(x.chunk(3, axis).into_iter().rev(), axis),
                5 => x.narrow(axis, 0, size / 2) + x.narrow(axis, size - size / 2, size / 2) + x.sum(keep(axis)),
                6 => x.slice_set(s![..;2], x.slice(s![..;-2]) * 2),
                7 => x.pad_reflect([1, below(3)]),
                _ => x.diagonal_offset(below(3) as i64 - 1),
            };
            if changed.numel().is_ok_and(|count| count < 2000) { changed } else { x }
        };
        let (result, pullback) = frit::vjp(|[x]| Ok((0..5).fold(x, |x, _| step(x))), [&x])?;
        let y = whole(result.shape()?);
        let [gradient] = pullback.call([&y])?;
        assert_eq!(floats(&(gradient * x).sum(..)), floats(&(result * y).sum(..)), "seed {seed}");
    }
    Ok(())
}

#[test]
fn attention_has_the_derivatives_of_its_formula() -> frit::Result<()> {
    let inputs = [data(&[1, 4, 3, 2]), data(&[1, 2, 5, 2]), data(&[1, 2, 5, 3]).flip(..), data(&[3, 5])];
    let is_seen = Tensor::arange(3).ne(1).unsqueeze(1);
    for variant in 0..3 {
        let attend = |[query, key, value, bias]: [Tensor; 4]| {
            let options =
                [nn::Attention::new().causal(), nn::Attention::new().mask(&is_seen), nn::Attention::new().mask(bias)];
            Ok(options[variant].apply(query, key, value).sin().sum(..))
        };
        frit::gradcheck(attend, inputs.each_ref())?;
        let [single, double] = [DType::F32, DType::F64].map(|dtype| {
            let inputs = inputs.each_ref().map(|input| input.to_dtype(dtype));
            let (first, second) =
                frit::jvp(|inputs| frit::grad(attend, inputs), inputs.clone(), inputs.clone()).unwrap();
            let batches = inputs.map(|input| Tensor::stack([input.flip(..), input], 0));
            let mapped = frit::vmap(|inputs| frit::grad(attend, inputs), batches).unwrap();
            Tensor::cat(first.iter().chain(&second).chain(&mapped).map(Tensor::flatten), 0)
        });
        assert_is(double.isfinite().all(..), [1]);
        assert_within(&single, &floats(&double), 1e-5);
    }
    Ok(())
}

/// From the second size on, the plans are symbolic.
#[test]
fn tuned_gradients_stay_right_as_sizes_change() -> frit::Result<()> {
    let loss = |[images, filters, table]: [Tensor; 3]| {
        let features = nn::Convolution::new().stride([1, 2]).padding(1).apply(images, filters).tanh().avg_pool2d(2);
        let tokens = features.flatten_axes(2, 3).transpose(1, 2);
        let tokens = &tokens + table.index_select(0, Tensor::arange(tokens.size(1)) % 3);
        Ok(nn::Attention::new().causal().apply(&tokens, &tokens, &tokens).matmul(table.t()).sin().sum(..))
    };
    for (batch, height, width) in [(2, 6, 9), (3, 8, 13), (5, 21, 30), (1, 2, 3), (0, 4, 4), (4, 10, 11)] {
        let inputs = [data(&[batch, 2, height, width]), data(&[6, 2, 3, 3]), data(&[3, 6])];
        let double = frit::grad(loss, inputs.each_ref().map(|input| input.to_dtype(DType::F64)))?;
        for (single, double) in frit::grad(loss, inputs)?.iter().zip(double) {
            assert_within(single, &floats(&double), 1e-3);
        }
    }
    Ok(())
}

#[test]
fn a_gradient_has_the_dtype_of_its_parameter() {
    let half = gradient(data(&[2, 3]).to_dtype(DType::BF16), |weight| Tensor::ones([4096, 2]).matmul(weight));
    assert_eq!((half.dtype().unwrap(), floats(&half)), (DType::BF16, vec![4096.0; 6]));
    assert_is(
        gradient(tensor![1.0].to_dtype(DType::F16), |bias| Tensor::ones([5000]).to_dtype(DType::F16) + bias),
        [5000],
    );
}

#[test]
fn deep_and_shared_graphs_take_linear_time_and_no_stack() {
    assert_is(gradient(Tensor::ones(()), |p| (0..100).fold(p, |p, _| 0.5 * &p + 0.5 * &p)), [1]);
    assert_is(gradient(Tensor::ones(()), |x| (0..70_000).fold(x.clone(), |sum, _| sum + &x)), [70_001]);
}

#[test]
fn reading_values_on_the_way_changes_no_gradient() -> frit::Result<()> {
    let (weight, x) = (Var::param(data(&[3, 3])), data(&[2, 3]));
    let loss = |is_read: bool| {
        let hidden = (&x * 2).matmul(&weight).tanh();
        frit::eval(is_read.then_some(&hidden))?;
        let loss = (hidden + 1).matmul(&weight).square().sum(..);
        frit::eval(is_read.then_some(&loss)).map(|()| loss)
    };
    let [lazy, read] = [loss(false)?, loss(true)?].map(|loss| loss.backward().unwrap().get(&weight).unwrap());
    assert_within(&read, &floats(&lazy), 1e-5);
    Ok(())
}

#[test]
fn what_is_cut_off_frozen_or_unused_has_no_gradient() -> frit::Result<()> {
    let [used, detached, hidden, frozen, unused] = [(); 5].map(|()| Var::param(tensor![2.0]));
    frozen.set_trainable(false);
    let grads = (&used * detached.get().detach() * frit::no_grad(|| &hidden + 0) * &frozen).backward()?;
    assert_is(grads.get(&used).unwrap(), [8]);
    assert!([detached, hidden, frozen, unused].iter().all(|var| grads.get(var).is_none()));

    let kept = Var::new(&used * 3);
    assert!(!kept.get().requires_grad());
    Ok(())
}

#[test]
fn backward_says_why_it_cannot() -> frit::Result<()> {
    let weight = Var::param(tensor![1.0, 2.0]);
    assert_refused(tensor![1.0].exp(), "backward: the loss depends on no trainable `Var`");
    assert_refused(frit::no_grad(|| weight.get().sum(..)), "backward: the loss depends on no trainable `Var`");
    assert_refused(&weight * 2, "backward: a loss has one element, but the shape is [2]");
    assert_refused(weight.get().argmax(0), "backward: a loss is a float, not i64");
    assert_refused(Var::param(tensor![1]).get(), "Var::param: only floats are trainable, not i64");
    assert!(weight.set(tensor![1, 2]).is_err());

    let (pending, read) = (weight.get().square().sum(..), weight.get().square().sum(..));
    read.item::<f32>()?;
    weight.set(tensor![5.0, 5.0])?;
    for stale in [pending.clone(), read.clone(), &read + weight.get().sum(..)] {
        assert_refused(stale, "backward: it depends on a parameter that has since been set");
    }
    assert_is(pending, [5]);
    assert_is((read.detach() * weight.get().sum(..)).backward()?.get(&weight).unwrap(), [5, 5]);
    Ok(())
}

#[test]
fn gradients_are_clipped_and_accumulated() -> frit::Result<()> {
    let (first, second) = (Var::param(tensor![1.0]), Var::param(tensor![1.0]));
    let both = |grads: &Grads| Tensor::cat([&first, &second].map(|var| grads.get(var).unwrap()), 0);
    let grads = (&first * 3 - &second * 4).backward()?;
    assert_is(grads.norm(), [5]);
    assert_within(&both(&grads.clip_norm(1.0)), &[0.6, -0.8], 1e-6);
    assert_is(both(&grads.clip_norm(9.0)), [3, -4]);
    assert_is(both(&grads.clip_value(3.5)), [3.0, -3.5]);
    assert!(both(&grads.clip_norm(-1.0)).check().is_err());

    let mut total: Grads = grads.iter().map(|(var, gradient)| (var, gradient * 2)).collect();
    total.accumulate(first.get().backward()?)?;
    assert!(total.accumulate((&first * tensor![1.0].gather(0, tensor![1])).backward()?).is_err());
    total.accumulate((&first + 0).backward()?)?;
    assert_is(both(&total), [8, -8]);
    Ok(())
}

#[cfg(feature = "linalg")]
#[test]
fn linear_algebra_passes_gradcheck_at_second_order_and_under_vmap() -> frit::Result<()> {
    use frit::linalg::*;

    fn symmetric(a: &Tensor) -> Tensor {
        a.matmul(a.transpose(-1, -2))
    }
    // Squares, since the sign of a vector is arbitrary.
    fn squares<const N: usize>(factors: impl Into<[Tensor; N]>) -> Tensor {
        Tensor::cat(factors.into().map(|factor| factor.square().flatten()), 0)
    }
    let functions: [fn(&Tensor) -> Tensor; 17] = [
        |a| cholesky(symmetric(a)),
        |a| solve(a, a.slice(s![0]).sin()),
        |a| solve(a, Tensor::stack([a.sin(), a.cos()], 0)),
        |a| solve_triangular(a, a.sin(), Triangle::Lower),
        |a| solve_triangular(a, a.sin(), Triangle::Upper),
        |a| inverse(a),
        |a| det(a),
        |a| logdet(a) + slogdet(-a).1,
        |a| squares(qr(a.slice(s![.., ..2]))),
        |a| squares(qr(a.slice(s![..2]))),
        |a| squares(eigh(symmetric(a))),
        |a| eigvalsh(symmetric(a)),
        |a| squares(svd(a)),
        |a| squares(svd_reduced(a.slice(s![.., ..2]))),
        |a| squares(svd_reduced(a.slice(s![..2]))),
        |a| svd(a.slice(s![.., ..2])).0.slice(s![.., ..2]).square(),
        |a| svdvals(a),
    ];
    let a = (data(&[3, 3]) + tensor![2.0, 3.0, 4.5].diag()).to_dtype(DType::F64);
    for (number, function) in functions.into_iter().enumerate() {
        let slopes = |a: [Tensor; 1]| frit::grad(|[a]| Ok((function(&a) * 0.1).sin().sum(..)), a);
        frit::gradcheck(|[a]| Ok(function(&a)), [&a]).unwrap_or_else(|error| panic!("function {number}: {error}"));
        frit::gradcheck(slopes, [&a]).unwrap_or_else(|error| panic!("function {number}, again: {error}"));
        let [mapped] = frit::vmap(slopes, [Tensor::stack([&a, &a.t()], 0)])?;
        assert_within(&mapped, &floats(&Tensor::cat([slopes([a.clone()])?, slopes([a.t()])?].concat(), 0)), 1e-9);
    }
    let extra_vector = gradient(a, |a| svd(a.slice(s![.., ..2])).0).to_vec::<f64>().unwrap_err().to_string();
    assert!(extra_vector.contains("the vectors that have no singular value have no derivative"), "{extra_vector}");
    Ok(())
}
