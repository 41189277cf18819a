//! What `frit::typed` does at run time. What does not compile is in its doctests.

use frit::ErrorKind;
use frit::prelude::*;
use frit::typed::{Const, Dyn, Shape, Size, Typed};

use crate::{assert_is, assert_within, data, floats};

struct Batch;
struct Time;

type Matrix<const M: usize, const N: usize> = Typed<(Const<M>, Const<N>)>;
type Rows<const N: usize> = Typed<(Dyn<Batch>, Const<N>)>;
type Vector<const N: usize> = Typed<(Const<N>,)>;

/// Compiles only if the type is `S`, and checks that the tensor agrees with it.
#[track_caller]
fn assert_has<S: Shape>(found: Typed<S>, expected: Tensor) {
    assert_eq!(Typed::<S>::new(&found).shape().unwrap(), expected.shape().unwrap());
    assert_within(&found.into(), &floats(&expected), 0.0);
}

#[track_caller]
fn assert_fails<S>(typed: Typed<S>, message: &str) {
    let error = typed.check().unwrap_err();
    let (location, caller) = (error.location().unwrap(), std::panic::Location::caller());
    assert!(error.to_string().starts_with(message), "{error}");
    assert_eq!((error.kind(), location.file(), location.line()), (ErrorKind::Shape, caller.file(), caller.line()));
}

#[test]
fn constructors_take_their_sizes_from_the_type() {
    assert_has(Matrix::<2, 3>::zeros(), Tensor::zeros([2, 3]));
    assert_has(Vector::<0>::ones(), Tensor::ones([0]));
    assert_has(Typed::<()>::full(7), Tensor::full((), 7));
    assert_has(Matrix::<1, 2>::from_vec(vec![1u8, 2]), tensor![[1, 2]]);
    assert_has(Rows::<2>::from_vec(vec![1, 2, 3, 4]), tensor![[1, 2], [3, 4]]);
    frit::seed(1);
    let (uniform, normal) = (Vector::<3>::rand(), Vector::<3>::randn());
    frit::seed(1);
    assert_has(uniform, Tensor::rand([3]));
    assert_has(normal, Tensor::randn([3]));
    assert_fails(Matrix::<2, 2>::from_vec(vec![1]), "from_vec: the shape [2, 2] holds 4 elements, not 1");
    assert_fails(Rows::<2>::from_vec(vec![1, 2, 3]), "from_vec: cannot reshape [3]");
    assert_fails(Vector::<{ usize::MAX }>::zeros(), "zeros: the shape [9223372036854775807] has too many elements");
}

#[test]
fn a_tensor_is_checked_on_its_way_in() {
    assert_has(Rows::<3>::try_from(data(&[5, 3])).unwrap(), data(&[5, 3]));
    let error = Rows::<3>::try_from(data(&[3])).unwrap_err().to_string();
    assert!(error.starts_with("try_from: expected [Batch, 3], but the shape is [3]") && error.contains(file!()));
    assert_fails(Rows::<3>::new(data(&[5, 4])), "Typed::new: expected [Batch, 3], but the shape is [5, 4]");
    let message = "Typed::new: expected [Time, Time], but the shape is [2, 3]: Time is both 2 and 3";
    assert_fails(Typed::<(Dyn<Time>, Dyn<Time>)>::new(data(&[2, 3])), message);
    assert_fails((Rows::<3>::new(data(&[3]).sum(4)) + 1.0).t().map(Tensor::exp), "sum: axis 4");
}

#[test]
fn operators_take_tensors_biases_and_numbers() {
    let (plain, row) = (data(&[4, 3]), data(&[3]));
    let (x, bias) = (Rows::<3>::new(&plain), Vector::<3>::new(&row));
    assert_has::<(Dyn<Batch>, Const<3>)>(&x * &x - x.clone(), &plain * &plain - &plain);
    assert_has::<(Dyn<Batch>, Const<3>)>(&bias / (&x + &bias), &row / (&plain + &row));
    assert_has::<(Const<3>, Dyn<Batch>)>((2.0 * -&x).t() % 0.5f32, (2.0 * -&plain).t() % 0.5);
    assert_has::<(Const<3>,)>(1 - -bias.clone() * Typed::<()>::full(2) / 4, 1 + &row * 2 / 4);
    let mut total = x.clone();
    total += &bias;
    total *= 2.0;
    total -= x;
    assert_has(total, (&plain + row) * 2.0 - plain);
}

#[test]
fn one_name_has_one_size_and_never_broadcasts() {
    let (four, one) = (Rows::<3>::new(data(&[4, 3])), Rows::<3>::new(data(&[1, 3])));
    assert_fails(&four + &one, "add: expected [Batch, 3], but the shape is [1, 3]: Batch is both 4 and 1");
    assert_fails(four.matmul(one.t()), "matmul: expected [3, Batch], but the shape is [3, 1]: Batch is both 4 and 1");
    assert_fails(four.map(|x| x.sum(keep(0))), "map: expected [Batch, 3], but the shape is [1, 3]");
    assert_fails(four.map(|x| x.softmax(2)), "softmax: axis 2");
}

#[test]
fn products_have_the_shape_of_their_type() {
    let (batched, matrix, vector) = (data(&[5, 2, 3]), data(&[3, 4]), data(&[3]));
    let x = Typed::<(Dyn<Batch>, Const<2>, Const<3>)>::new(&batched);
    let (weight, v) = (Matrix::<3, 4>::new(&matrix), Vector::<3>::new(&vector));
    assert_has::<(Dyn<Batch>, Const<2>, Const<4>)>(x.matmul(&weight), batched.matmul(&matrix));
    assert_has::<(Dyn<Batch>, Const<2>, Const<2>)>(x.matmul(x.t()), batched.matmul(batched.transpose(1, 2)));
    assert_has::<(Dyn<Batch>, Const<2>)>(x.matmul(&v), batched.matmul(&vector));
    assert_has::<(Const<4>,)>(v.matmul(weight), vector.matmul(matrix));
    assert_has::<()>(v.matmul(&v), vector.matmul(&vector));
}

#[test]
fn reshape_keeps_named_sizes_and_works_out_a_new_one() {
    let plain = data(&[2, 5, 6]);
    let x = Typed::<(Dyn<Batch>, Dyn<Time>, Const<6>)>::new(&plain);
    assert_has(x.reshape::<(Dyn<Batch>, Dyn<Time>, Const<2>, Const<3>)>(), plain.reshape([2, 5, 2, 3]));
    assert_has(x.reshape::<(Dyn<Batch>, Dyn<()>)>(), plain.reshape([2, 30]));
    assert_has(Matrix::<2, 3>::ones().reshape::<(Const<6>,)>(), Tensor::ones([6]));
    assert_fails(x.reshape::<(Dyn<Batch>, Const<6>)>(), "reshape: cannot reshape [2, 5, 6]");
    assert_fails(x.reshape::<(Dyn<()>, Dyn<()>)>(), "reshape: cannot work out the -1");
}

#[test]
fn functions_may_be_generic_over_shapes() {
    fn doubled<S: Shape>(x: &Typed<S>) -> Typed<S> {
        x + x
    }
    fn gram<M: Size, const N: usize>(x: &Typed<(M, Const<N>)>) -> Matrix<N, N> {
        x.t().matmul(x)
    }
    assert_has(doubled(&gram(&Rows::<1>::from_vec(vec![1.0f32, 2.0]))), tensor![[10]]);
}

#[test]
fn a_typed_tensor_goes_where_a_tensor_does() {
    let x = Vector::<2>::from_vec(vec![0.5f32, 1.0]);
    assert_is(tensor![1, 2] + &x, [1.5, 3.0]);
    assert_is(Tensor::cat([&x, &x], 0).sum(..) + x.max(..), [4]);
    assert_eq!(format!("{x:.1} {x:?}"), "[0.5, 1.0]\nTensor[[2], f32] Tensor[[2], f32]");
}
