//! Checks on values, which can only be made when they are computed.

/// A `bool` scalar that is true, unless some of `$holds` is false. Then the evaluation that needs it fails.
macro_rules! verified {
    ($name:literal, $holds:expr, $kind:ident, $message:literal) => {{
        use frit_ir::host::{Function, Host};
        use frit_ir::{DType, ErrorKind, Shape, graph::Op};
        let function: Function = |holds, verified| {
            verified[0].bytes[0] = holds[0].bytes[0];
            if holds[0].bytes[0] == 0 { Err(frit_ir::Error::new(ErrorKind::$kind, $message)) } else { Ok(()) }
        };
        let host = Host::new($name, std::sync::Arc::new(function));
        $crate::record::node(Op::Host(Box::new(host)), [$holds.all(..).value()?], DType::Bool, Shape::new())?
    }};
}
pub(crate) use verified;
