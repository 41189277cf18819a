//! The cases. `scripts/make_case_fixtures.py` reads the Python side of each row, and defines each family's inputs.

use frit::nn::{Convolution, Interpolation, Pooling};
use frit::prelude::*;

use super::cases;

cases! {
    elements(x) {
        "x.abs()" => x.abs();
        "x.floor()" => x.floor();
        "x.ceil()" => x.ceil();
        "x.trunc()" => x.trunc();
        "x.round()" => x.round();
        "x.sign()" => x.sign();
        "x.square()" => x.square();
        "x.isnan()" => x.isnan();
        "x.isinf()" => x.isinf();
        "x.isposinf()" => x.isposinf();
        "x.isneginf()" => x.isneginf();
        "x.isfinite()" => x.isfinite();
        "x.signbit()" => x.signbit();
        "x.logical_not()" => x.logical_not();
        "x.nan_to_num()" => x.nan_to_num();
        "x.relu()" => x.relu();
        "-x" => -x;
        "~x" => !x;
        "x + 3" => x + 3;
        "2.5 - x" => 2.5 - x;
        "x * 0.1" => x * 0.1;
        "x / 3" => x / 3;
        "x % 3" => x % 3;
        "x // 2" => x.floor_div(2);
        "x >> 1" => x >> 1;
        "x << 3" => x << 3;
        "x ** 2" => x.pow(2);
        "x ** 5" => x.pow(5);
        "x > 1" => x.gt(1);
        "x <= 0.3" => x.le(0.3);
        "x.clamp(0, 5)" => x.clamp(0, 5);
        "x.clamp(0.5, 2.5)" => x.clamp(0.5, 2.5);
        "x.masked_fill(x == 1, 0)" => x.masked_fill(x.eq(1), 0);
        "torch.where(x == 0, 1.5, x)" => x.eq(0).select(1.5, x);
        "torch.zeros_like(x)" => x.zeros_like();
        "torch.ones_like(x)" => x.ones_like();
        "torch.full_like(x, 3)" => x.full_like(3);
        "x.bool()" => x.to_dtype(DType::Bool);
        "x.half()" => x.to_dtype(DType::F16);
        "x.bfloat16()" => x.to_dtype(DType::BF16);
        "x.double()" => x.to_dtype(DType::F64);
    }

    reals(x) {
        "x.sqrt()" => x.sqrt();
        "x.rsqrt()" => x.rsqrt();
        "x.exp()" => x.exp();
        "x.exp2()" => x.exp2();
        "x.expm1()" => x.expm1();
        "x.log()" => x.log();
        "x.log2()" => x.log2();
        "x.log10()" => x.log10();
        "x.log1p()" => x.log1p();
        "x.sin()" => x.sin();
        "x.cos()" => x.cos();
        "x.tan()" => x.tan();
        "x.asin()" => x.asin();
        "x.acos()" => x.acos();
        "x.atan()" => x.atan();
        "x.sinh()" => x.sinh();
        "x.cosh()" => x.cosh();
        "x.tanh()" => x.tanh();
        "x.asinh()" => x.asinh();
        "x.acosh()" => x.acosh();
        "x.atanh()" => x.atanh();
        "x.erf()" => x.erf();
        "x.sigmoid()" => x.sigmoid();
        "x.frac()" => x.frac();
        "x.reciprocal()" => x.recip();
        "x.float() ** 0.5" => x.to_dtype(DType::F32).pow(0.5);
        "x ** -1.5" => x.pow(-1.5);
        "x ** 1.75" => x.pow(1.75);
        "x ** 0.0" => x.pow(0.0);
        "2.0 ** x" => Tensor::full((), 2.0).pow(x);
    }

    activations(x) {
        "F.relu6(x)" => x.relu6();
        "F.leaky_relu(x)" => x.leaky_relu();
        "F.elu(x)" => x.elu();
        "F.selu(x)" => x.selu();
        "F.softplus(x)" => x.softplus();
        "F.softsign(x)" => x.softsign();
        "F.mish(x)" => x.mish();
        "F.hardtanh(x)" => x.hardtanh();
        "F.hardsigmoid(x)" => x.hardsigmoid();
        "F.hardswish(x)" => x.hardswish();
        "F.silu(x)" => x.silu();
        "F.gelu(x) + 0" => x.gelu() + 0;
        "F.leaky_relu(x, 0.2)" => x.leaky_relu_slope(0.2);
        "F.elu(x, 0.5)" => x.elu_alpha(0.5);
        "F.logsigmoid(x)" => x.log_sigmoid();
        "F.gelu(x, approximate='tanh')" => x.gelu_tanh();
        "F.glu(x, -1)" => x.glu(-1);
        "x.lerp(x.clamp(1.25, 2), 0.75)" => x.lerp(x.clamp(1.25, 2), 0.75);
    }

    pairs(x, y) {
        "x + y" => x + y;
        "x - y" => x - y;
        "x * y" => x * y;
        "x / y" => x / y;
        "x % y" => x % y;
        "x & y" => x & y;
        "x | y" => x | y;
        "x ^ y" => x ^ y;
        "x << y" => x << y;
        "x >> y" => x >> y;
        "x.fmod(y)" => x.fmod(y);
        "x.pow(y)" => x.pow(y);
        "x.maximum(y)" => x.maximum(y);
        "x.minimum(y)" => x.minimum(y);
        "x.atan2(y)" => x.atan2(y);
        "x.copysign(y)" => x.copysign(y);
        "x.hypot(y)" => x.hypot(y);
        "x.logaddexp(y)" => x.logaddexp(y);
        "x.lt(y)" => x.lt(y);
        "x.le(y)" => x.le(y);
        "x.gt(y)" => x.gt(y);
        "x.ge(y)" => x.ge(y);
        "x.eq(y)" => x.eq(y);
        "x.ne(y)" => x.ne(y);
        "x.logical_and(y)" => x.logical_and(y);
        "x.logical_or(y)" => x.logical_or(y);
        "x.logical_xor(y)" => x.logical_xor(y);
        "x.isclose(x * y.ne(1))" => x.isclose(x * y.ne(1));
        "x // y" => x.floor_div(y);
        "x.div(y, rounding_mode='trunc')" => x.trunc_div(y);
        "torch.where(x < y, x, y)" => x.lt(y).select(x, y);
    }

    promotions(x, y) {
        "x * y" => x * y;
        "x * y[0]" => x * y.squeeze(0);
    }

    reductions(x) {
        "x.sum()" => x.sum(..);
        "x.sum((0, 2), keepdim=True)" => x.sum(keep([0, 2]));
        "x.prod(-1)" => x.prod(-1);
        "x.prod(1)" => x.prod(1);
        "x.mean(1)" => x.mean(1);
        "x.mean()" => x.mean(..);
        "x.amax(1)" => x.max(1);
        "x.amin((0, -1))" => x.min([0, -1]);
        "x.max()" => x.max(..);
        "x.argmax(-1)" => x.argmax(-1);
        "x.argmin(0, keepdim=True)" => x.argmin(keep(0));
        "x.argmax()" => x.argmax(..);
        "x.any(0).bool()" => x.any(0);
        "x.all((1, 2)).bool()" => x.all([1, 2]);
        "x.count_nonzero(-1)" => x.count_nonzero(-1);
        "x.var(-1)" => x.var(-1);
        "x.var((0, 1), correction=0, keepdim=True)" => x.var_correction(keep([0, 1]), 0);
        "x.std()" => x.std(..);
        "x.std(1, correction=2)" => x.std_correction(1, 2);
        "x.norm(dim=-1)" => x.norm(-1);
        "x.norm(0, 1)" => x.norm_p(1, 0);
        "x.norm(1, 1)" => x.norm_p(1, 1);
        "x.norm(3, (0, 2))" => x.norm_p([0, 2], 3);
        "x.norm(inf, 1)" => x.norm_p(1, f64::INFINITY);
        "x.norm(-inf, 1)" => x.norm_p(1, f64::NEG_INFINITY);
        "x.logsumexp(1)" => x.logsumexp(1);
        "x.softmax(-1)" => x.softmax(-1);
        "x.log_softmax(0)" => x.log_softmax(0);
        "x.cumsum(1) + 0" => x.cumsum(1) + 0;
        "x.cumprod(-1)" => x.cumprod(-1);
        "x.cummax(-1)[0]" => x.cummax(-1).0;
        "x.cummax(-1)[1]" => x.cummax(-1).1;
        "x.cummin(1)[0]" => x.cummin(1).0;
        "x.cummin(0)[1]" => x.cummin(0).1;
        "x.sort(-1)[0]" => x.sort(-1).0;
        "x.argsort(dim=1, stable=True)" => x.argsort(1);
        "x.sort(dim=-1, descending=True, stable=True)[1]" => x.sort_descending(-1).1;
        "x.sort(dim=-1, descending=True, stable=True)[0].narrow(-1, 0, 2)" => x.topk(2, -1).0;
        "x.topk(1, 0, largest=False)[0]" => x.topk_smallest(1, 0).0;
        "torch.searchsorted(x.nan_to_num().sort(-1)[0], x)" => x.nan_to_num().sort(-1).0.searchsorted(x);
        "torch.bucketize(x, T([-1.0, 0, 0, 2]), right=True)" => tensor![-1.0, 0.0, 0.0, 2.0].searchsorted_right(x);
        "x[0].nonzero()" => x.slice(s![0]).nonzero();
        "x.masked_select(x > 1)" => x.masked_select(x.gt(1));
        "x.unique()" => x.unique();
        "x.unique(return_counts=True)[1]" => x.unique_counts().1;
        "x.unique(return_inverse=True)[1]" => x.unique_inverse().1;
        "x.scatter_add(-1, T([[[0, 2, 0]]]), x)" => x.scatter_add(-1, tensor![[[0, 2, 0]]], x);
        "x.index_add(0, T([1, 1]), x)" => x.index_add(0, tensor![1, 1], x);
        "F.one_hot(x[1, 1].long(), 6)" => x.slice(s![1, 1]).to_dtype(DType::I64).one_hot(6);
    }

    arrangements(x) {
        "x.reshape(-1, 3)" => x.reshape([-1, 3]);
        "x.flatten()" => x.flatten();
        "x.flatten(1, -1)" => x.flatten_axes(1, -1);
        "x.unflatten(0, (-1, 2))" => x.unflatten(0, [-1, 2]);
        "x.permute(2, 0, 1)" => x.permute([2, 0, 1]);
        "x.transpose(0, -1)" => x.transpose(0, -1);
        "x.movedim(0, -1)" => x.movedim(0, -1);
        "x.unsqueeze(-1)" => x.unsqueeze(-1);
        "x.squeeze()" => x.squeeze(..);
        "x[None].expand(2, *x.shape)" => x.unsqueeze(0).expand([vec![2], x.shape().unwrap()].concat());
        "x.flip(0, -1)" => x.flip([0, -1]);
        "x[-1, 1:, ::2]" => x.slice(s![-1, 1.., ..;2]);
        "x[-9:-1].flip(0)[::2]" => x.slice(s![-9..-1;-2]);
        "x.narrow(-1, -2, 2)" => x.narrow(-1, -2, 2);
        "x.unfold(-1, 2, 2)" => x.unfold(-1, 2, 2);
        "x.unfold(1, 2, 1)" => x.unfold(1, 2, 1);
        "x.chunk(2, -1)[-1]" => x.chunk(2, -1).pop().unwrap();
        "x.split(2, 1)[-1]" => x.split(2, 1).pop().unwrap();
        "x.split([1, 0, 2], -1)[2]" => x.split_with_sizes([1, 0, 2], -1).remove(2);
        "x.unbind(-1)[1]" => x.unbind(-1).remove(1);
        "torch.cat([x, (x > 0).float()], -1)" => Tensor::cat([x, &x.gt(0).to_dtype(DType::F32)], -1);
        "torch.stack([x, x.flip(0)], -1)" => Tensor::stack([x, &x.flip(0)], -1);
        "x.tile(2)" => x.tile([2]);
        "x.repeat(2, 1, 1, 2)" => x.repeat([2, 1, 1, 2]);
        "x.repeat(0, 2)" => x.repeat([0, 2]);
        "x.repeat_interleave(2, -1)" => x.repeat_interleave(2, -1);
        "x.roll(1, -1)" => x.roll(1, -1);
        "x.roll(-5, 1)" => x.roll(-5, 1);
        "F.pad(x, [1, 2])" => x.pad([1, 2]);
        "F.pad(x, [-1, 1, 1, 0], value=1)" => x.pad_value([-1, 1, 1, 0], 1);
        "x.gather(-1, T([[[2, 0, 0]]]))" => x.gather(-1, tensor![[[2, 0, 0]]]);
        "x.gather(0, T(0))" => x.gather(0, 0);
        "x.scatter(-1, T([[[2, 0]]]), x)" => x.scatter(-1, tensor![[[2, 0]]], x);
        "x.scatter(0, T([0]), 1)" => x.scatter(0, tensor![0], 1);
        "x.index_select(-1, T([2, 0, 2]))" => x.index_select(-1, tensor![2, 0, 2]);
        "x.slice_scatter(x[:1].flip(-1), 0, -1)" => x.slice_set(s![-1..], x.slice(s![..1]).flip(-1));
        "x[..., T([True, False, True])]" => x.compress(-1, tensor![true, false, true]);
        "x.nonzero()" => x.nonzero();
    }

    matrices(x) {
        "x.t()" => x.t();
        "x.tril()" => x.tril();
        "x.triu()" => x.triu();
        "x.diag()" => x.diag();
        "x.diag_embed()" => x.diag_embed();
        "x.tril(-1)" => x.tril_offset(-1);
        "x.tril(9)" => x.tril_offset(9);
        "x.triu(2)" => x.triu_offset(2);
        "x.triu(-1)" => x.triu_offset(-1);
        "x.diag(1)" => x.diag_offset(1);
        "x.diag(-2)" => x.diag_offset(-2);
        "x.diagonal(0, -2, -1)" => x.diagonal();
        "x.diagonal(5, -2, -1)" => x.diagonal_offset(5);
        "x.diagonal(0, -2, -1).sum(-1)" => x.trace();
        "torch.einsum('ij->ji', x)" => Tensor::einsum("ij->ji", [x]);
        "torch.einsum('...ii->...i', x)" => Tensor::einsum("...ii->...i", [x]);
        "torch.einsum('iii', x)" => Tensor::einsum("iii", [x]);
        "torch.einsum('b...,a...', x, x)" => Tensor::einsum("b...,a...", [x, x]);
    }

    products(x, y) {
        "x.matmul(y)" => x.matmul(y);
        "x.dot(y)" => x.dot(y);
        "x.outer(y)" => x.outer(y);
        "torch.einsum('ij,jk', x, y)" => Tensor::einsum("ij,jk", [x, y]);
        "torch.einsum('...ij, ...jk -> k...i', x, y)" => Tensor::einsum("...ij, ...jk -> k...i", [x, y]);
        "torch.einsum('ij,jk->ijk', x, y)" => Tensor::einsum("ij,jk->ijk", [x, y]);
        "torch.einsum('ij,ij->i', x, y)" => Tensor::einsum("ij,ij->i", [x, y]);
        "torch.einsum('ij,jk,lk,ml->mi', x.sign(), y, y, -x.sign())" =>
            Tensor::einsum("ij,jk,lk,ml->mi", [&x.sign(), y, y, &-x.sign()]);
        "torch.einsum('i,j', x, y)" => Tensor::einsum("i,j", [x, y]);
        "torch.einsum(',i->', x, y)" => Tensor::einsum(",i->", [x, y]);
    }

    signals(x) {
        "F.max_pool1d(x, 2)" => x.max_pool1d(2);
        "F.avg_pool1d(x, 3)" => x.avg_pool1d(3);
        "F.avg_pool1d(x, 2, 3, 1, ceil_mode=True)" => Pooling::new([2]).stride(3).padding(1).ceil_mode().average(x);
        "F.adaptive_avg_pool1d(x, 3)" => x.adaptive_avg_pool1d(3);
        "F.adaptive_max_pool1d(x, 9)" => x.adaptive_max_pool1d(9);
        "F.interpolate(x, 23)" => x.interpolate([23]);
        "F.interpolate(x, scale_factor=1.7)" => Interpolation::nearest().scale(x, [1.7]);
        "F.interpolate(x, 12, mode='linear')" => Interpolation::linear().resize(x, [12]);
        "F.interpolate(x, 1, mode='linear', align_corners=True)" =>
            Interpolation::linear().align_corners().resize(x, [1]);
        "F.pad(x, [3, -1], 'reflect')" => x.pad_reflect([3, -1]);
        "F.pad(x, [-1, 9], 'replicate')" => x.pad_replicate([-1, 9]);
        "F.pad(x, [-2, 3], 'circular')" => x.pad_circular([-2, 3]);
        "torch.arange(7, -3, -4) + x" => Tensor::arange_step(7, -3, -4) + x;
        "torch.arange(0.1, 1.4, 0.2) + x" => Tensor::arange_step(0.1, 1.4, 0.2) + x;
        "torch.linspace(-1, 2, 7) + x" => Tensor::linspace(-1, 2, 7) + x;
        "torch.eye(2) @ x.float()" => Tensor::eye(2).matmul(x);
    }

    images(x) {
        "F.max_pool2d(x, (2, 3))" => x.max_pool2d([2, 3]);
        "F.max_pool2d(x, 2, 1, 1, 2)" => Pooling::new([2, 2]).stride(1).padding(1).dilation(2).max(x);
        "F.avg_pool2d(x, 2)" => x.avg_pool2d(2);
        "F.avg_pool2d(x, 3, 2, 1, True)" => Pooling::new([3, 3]).stride(2).padding(1).ceil_mode().average(x);
        "F.avg_pool2d(x, 3, 3, 1, False, False)" => Pooling::new([3, 3]).padding(1).count_include_pad(false).average(x);
        "F.adaptive_avg_pool2d(x, 1)" => x.adaptive_avg_pool2d(1);
        "F.adaptive_max_pool2d(x, (2, 3))" => x.adaptive_max_pool2d([2, 3]);
        "F.interpolate(x, (10, 4))" => x.interpolate([10, 4]);
        "F.interpolate(x, (3, 7), mode='nearest-exact')" => Interpolation::nearest_exact().resize(x, [3, 7]);
        "F.interpolate(x, (3, 4), mode='area')" => Interpolation::area().resize(x, [3, 4]);
        "F.interpolate(x, None, (1.3, 0.8), 'bilinear')" => Interpolation::linear().scale(x, [1.3, 0.8]);
        "F.interpolate(x, (7, 3), None, 'bilinear', True)" => Interpolation::linear().align_corners().resize(x, [7, 3]);
        "F.interpolate(x, (3, 8), None, 'bicubic')" => Interpolation::cubic().resize(x, [3, 8]);
        "F.interpolate(x, (6, 4), None, 'bicubic', True)" => Interpolation::cubic().align_corners().resize(x, [6, 4]);
        "F.interpolate(x, (2, 7), mode='bilinear', antialias=True)" =>
            Interpolation::linear().antialias().resize(x, [2, 7]);
        "F.interpolate(x, (7, 2), mode='bicubic', antialias=True)" =>
            Interpolation::cubic().antialias().resize(x, [7, 2]);
        "F.pad(x, [2, 0, 1, 1], 'reflect')" => x.pad_reflect([2, 0, 1, 1]);
        "F.pad(x, [0, 1, 2, 0], 'replicate')" => x.pad_replicate([0, 1, 2, 0]);
        "F.pad(x, [1, 1, 0, 1], 'circular')" => x.pad_circular([1, 1, 0, 1]);
    }

    unusual_images(x) {
        "F.interpolate(x, (2, 9))" => x.interpolate([2, 9]);
        "F.max_pool2d(x, 3, 2, 1, ceil_mode=True)" => Pooling::new([3, 3]).stride(2).padding(1).ceil_mode().max(x);
        "F.avg_pool2d(x, 2, padding=1)" => Pooling::new([2, 2]).padding(1).average(x);
        "F.adaptive_avg_pool2d(x, (3, 4))" => x.adaptive_avg_pool2d([3, 4]);
        "F.adaptive_max_pool2d(x, 4)" => x.adaptive_max_pool2d(4);
    }

    volumes(x) {
        "F.max_pool3d(x, 2)" => x.max_pool3d(2);
        "F.avg_pool3d(x, (3, 1, 2))" => x.avg_pool3d([3, 1, 2]);
        "F.adaptive_avg_pool3d(x, (2, 3, 1))" => x.adaptive_avg_pool3d([2, 3, 1]);
        "F.adaptive_max_pool3d(x, 2)" => x.adaptive_max_pool3d(2);
        "F.interpolate(x, (4, 2, 5), mode='trilinear')" => Interpolation::linear().resize(x, [4, 2, 5]);
    }

    signal_filters(x, y) {
        "F.conv1d(x, y)" => x.conv1d(y);
        "F.conv1d(x, y, y[0, :, 0], 2, 3, 2)" =>
            Convolution::new().bias(y.slice(s![0, .., 0])).stride(2).padding(3).dilation(2).apply(x, y);
        "F.conv_transpose1d(x, y)" => x.conv_transpose1d(y);
        "F.conv_transpose1d(x, y, stride=3, output_padding=2)" =>
            Convolution::new().transposed().stride(3).output_padding(2).apply(x, y);
    }

    image_filters(x, y) {
        "F.conv2d(x, y)" => x.conv2d(y);
        "F.conv2d(x, y, padding='same')" => Convolution::new().padding_same().apply(x, y);
        "F.conv2d(x, y, None, (2, 1), (0, 1))" => Convolution::new().stride([2, 1]).padding([0, 1]).apply(x, y);
        "F.conv2d(x, y[:, :1], groups=2)" => Convolution::new().groups(2).apply(x, y.slice(s![.., ..1]));
        "F.conv_transpose2d(x, y)" => x.conv_transpose2d(y);
        "F.conv_transpose2d(x, y[:, :1], None, 2, 2, 0, 2)" =>
            Convolution::new().transposed().stride(2).padding(2).groups(2).apply(x, y.slice(s![.., ..1]));
    }

    volume_filters(x, y) {
        "F.conv3d(x, y)" => x.conv3d(y);
        "F.conv_transpose3d(x, y)" => x.conv_transpose3d(y);
    }
}
