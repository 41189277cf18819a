//! Conversions to and from `ndarray`.

use std::fmt::Debug;

use frit::prelude::*;
use frit::{Element, ErrorKind, bf16};
use ndarray::{Array, Array0, Array1, Array2, Array3, ArrayD, ArrayRef, Dimension, arr0, array};

fn cube() -> Array3<i32> {
    Array::from_iter(0..24).into_shape_with_order((2, 3, 4)).unwrap()
}

#[track_caller]
fn assert_holds<T: Element + PartialEq + Debug, D: Dimension>(tensor: Tensor, expected: &ArrayRef<T, D>) {
    assert_eq!((&tensor.shape().unwrap()[..], tensor.dtype().unwrap()), (expected.shape(), T::DTYPE));
    assert_eq!(tensor.to_vec::<T>().unwrap(), expected.iter().copied().collect::<Vec<_>>());
    assert_eq!(Array::<T, D>::try_from(tensor).unwrap(), expected.view());
}

#[test]
fn any_rank_dtype_and_ownership_makes_the_round_trip() {
    assert_holds(arr0(1.5f64).into(), &arr0(1.5));
    assert_holds(array![true, false].into(), &array![true, false]);
    assert_holds(array![[bf16::ONE]].into(), &array![[bf16::ONE]]);
    assert_holds(Array2::<u8>::zeros((0, 3)).into(), &Array2::<u8>::zeros((0, 3)));
    let (mut cube, shared) = (cube(), cube().into_shared());
    let tensors: [Tensor; 6] = [
        (&cube).into(),
        (&*cube).into(),
        cube.view().into(),
        cube.view_mut().into(),
        cube.clone().into_dyn().into(),
        shared.clone().into(),
    ];
    tensors.into_iter().for_each(|tensor| assert_holds(tensor, &shared));
}

#[test]
fn any_strides_keep_their_order() {
    let arrays = [
        cube().reversed_axes(),
        cube().permuted_axes([1, 0, 2]),
        cube().slice_move(ndarray::s![..;-1, 1.., ..;2]),
        cube().slice_move(ndarray::s![1.., .., ..]),
        cube().slice_move(ndarray::s![..1, 1..2, 1..3]),
        cube().slice_move(ndarray::s![.., 1..1, ..]),
    ];
    for array in arrays {
        let expected = array.clone();
        assert_holds(array.view().into(), &expected);
        assert_holds(array.into(), &expected);
    }
}

#[test]
fn a_broadcast_is_not_spelled_out() {
    let column = array![[1u8], [2]];
    assert_holds(column.broadcast((3, 2, 2)).unwrap().into(), &column.broadcast((3, 2, 2)).unwrap());
    assert_holds(column.broadcast((0, 2, 2)).unwrap().into(), &column.broadcast((0, 2, 2)).unwrap());
    let huge = Tensor::from(column.broadcast((1 << 25, 2, 1 << 25)).unwrap());
    assert_eq!(huge.slice(s![-1, .., -1]).to_vec::<u8>().unwrap(), [1, 2]);
}

#[test]
fn pending_values_and_views_are_read() {
    let x = (Tensor::from(cube()) * 2).permute([2, 1, 0]);
    assert_eq!(x.to_ndarray::<i32>().unwrap(), (cube() * 2).reversed_axes().into_dyn());
    assert_eq!(Array0::<i32>::try_from(&x.max(..)).unwrap(), arr0(46));
}

#[test]
fn mistakes_name_the_dtype_or_the_rank_and_the_line() {
    let (x, line) = (Tensor::ones([2, 3]), line!());
    let errors = [
        (x.to_ndarray::<f64>().err(), ErrorKind::DType, "to_ndarray: cannot read f32 elements as f64"),
        (Array1::<f32>::try_from(&x).err(), ErrorKind::Shape, "try_from: expected 1 axes, but the shape is [2, 3]"),
        (Array2::<i64>::try_from(x.clone()).err(), ErrorKind::DType, "try_from: cannot read f32 elements as i64"),
        (ArrayD::<f32>::try_from(x.sum(2)).err(), ErrorKind::Shape, "sum: axis 2"),
        (Tensor::from(ArrayD::<u8>::zeros(vec![1; 33])).check().err(), ErrorKind::Shape, "from: a tensor has at most"),
    ];
    for ((error, kind, message), line) in errors.into_iter().zip(line + 2..) {
        let error = error.unwrap();
        assert!(error.to_string().starts_with(message), "{error}");
        assert_eq!((error.kind(), error.location().unwrap().line()), (kind, line));
    }
}
