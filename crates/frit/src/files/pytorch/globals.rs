//! The Python names that a checkpoint may mention, and what each means. Any other is refused.

use std::io;

use frit_ir::DType;

use crate::files::failure::invalid;

#[derive(Clone, Copy)]
pub(super) enum Global {
    /// Makes a tensor from a storage, an offset, a shape and strides.
    Tensor,
    /// The same, with a dtype that is not the storage's.
    TensorWithDType,
    /// Calls one of those two, and gives the result Python attributes.
    TensorWithAttributes,
    /// Wraps a tensor.
    Parameter,
    Dictionary,
    /// A dtype, or the class of storage for one.
    Elements(&'static Elements),
    /// Makes a value that holds no tensor.
    Plain,
}

/// One of PyTorch's dtypes.
pub(super) struct Elements {
    pub name: &'static str,
    /// The newer dtypes have no class of storage of their own.
    storage: Option<&'static str>,
    pub size_in_bytes: u64,
    pub dtype: Option<DType>,
}

const fn shared(name: &'static str, storage: Option<&'static str>, dtype: DType) -> Elements {
    Elements { name, storage, size_in_bytes: dtype.size_in_bytes() as u64, dtype: Some(dtype) }
}

const fn foreign(name: &'static str, storage: Option<&'static str>, size_in_bytes: u64) -> Elements {
    Elements { name, storage, size_in_bytes, dtype: None }
}

static ELEMENTS: &[Elements] = &[
    shared("bool", Some("BoolStorage"), DType::Bool),
    shared("uint8", Some("ByteStorage"), DType::U8),
    shared("uint8", Some("UntypedStorage"), DType::U8),
    shared("uint16", None, DType::U16),
    shared("uint32", None, DType::U32),
    shared("uint64", None, DType::U64),
    shared("int8", Some("CharStorage"), DType::I8),
    shared("int16", Some("ShortStorage"), DType::I16),
    shared("int32", Some("IntStorage"), DType::I32),
    shared("int64", Some("LongStorage"), DType::I64),
    shared("float16", Some("HalfStorage"), DType::F16),
    shared("bfloat16", Some("BFloat16Storage"), DType::BF16),
    shared("float32", Some("FloatStorage"), DType::F32),
    shared("float64", Some("DoubleStorage"), DType::F64),
    foreign("complex32", None, 4),
    foreign("complex64", Some("ComplexFloatStorage"), 8),
    foreign("complex128", Some("ComplexDoubleStorage"), 16),
    foreign("float8_e4m3fn", None, 1),
    foreign("float8_e4m3fnuz", None, 1),
    foreign("float8_e5m2", None, 1),
    foreign("float8_e5m2fnuz", None, 1),
    foreign("float8_e8m0fnu", None, 1),
    foreign("float4_e2m1fn_x2", None, 1),
];

impl Global {
    pub fn find(module: &str, name: &str) -> io::Result<Self> {
        Ok(match (module, name) {
            ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2") => Self::Tensor,
            ("torch._utils", "_rebuild_tensor_v3") => Self::TensorWithDType,
            ("torch._tensor", "_rebuild_from_type" | "_rebuild_from_type_v2") => Self::TensorWithAttributes,
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state")
            | ("torch.nn.parameter", "Parameter") => Self::Parameter,
            ("collections", "OrderedDict" | "defaultdict" | "Counter") => Self::Dictionary,
            ("torch", "Tensor" | "Size" | "device")
            | ("_codecs", "encode")
            | ("builtins" | "__builtin__", "bytes" | "bytearray" | "complex" | "set" | "frozenset")
            | ("builtins" | "__builtin__", "dict" | "list" | "int" | "long" | "float")
            | ("numpy", "dtype")
            | ("numpy.core.multiarray" | "numpy._core.multiarray", "scalar") => Self::Plain,
            ("torch" | "torch.cuda" | "torch.storage", _) => {
                let found = ELEMENTS.iter().find(|elements| elements.name == name || elements.storage == Some(name));
                Self::Elements(found.ok_or_else(|| refusal(module, name))?)
            }
            _ => return Err(refusal(module, name)),
        })
    }
}

fn refusal(module: &str, name: &str) -> io::Error {
    let advice = match (module, name) {
        ("torch._utils", "_rebuild_sparse_tensor") => "call `to_dense()` on the sparse tensors",
        ("torch._utils", "_rebuild_qtensor") => "call `dequantize()` on the quantized tensors",
        _ if module.starts_with("numpy") => "convert the arrays with `torch.from_numpy`",
        _ => "keep only the tensors, such as `model.state_dict()`",
    };
    invalid(format!("it needs `{module}.{name}`, and frit runs no Python code: in Python, {advice}, and save again"))
}
