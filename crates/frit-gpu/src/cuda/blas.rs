//! Large matrix products, by cuBLASLt. Halves use the tensor cores, and `f32` is never rounded to TF32.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::cublaslt::result::{self, CublasError};
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB};
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasComputeType_t, cudaDataType};
use cudarc::driver::sys::CUstream;
use frit_ir::cache::Cache;
use frit_ir::{DType, Error, ErrorKind, Result};

use super::context::{Context, Handle, Memory};
use crate::operand::Operand;

/// What NVIDIA advises for the GPUs that want the most.
const WORKSPACE_BYTES: usize = 32 << 20;

/// How many shapes keep their algorithm.
const CAPACITY: usize = 1024;

/// All that the choice of an algorithm hangs on, for one operand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Matrices {
    dtype: DType,
    sizes: [i64; 3],
    strides: [i64; 3],
    alignment: u32,
}

impl Matrices {
    pub fn of(operand: &Operand) -> Self {
        let [sizes, strides] = [&operand.sizes, &operand.strides].map(|it| [it[0], it[1], it[2]]);
        let steps =
            strides.into_iter().filter(|&stride| stride != 1).fold(operand.offset, |bits, stride| bits | stride);
        let alignment = 1 << (steps * operand.dtype.size_in_bytes() as i64).trailing_zeros().min(8);
        Self { dtype: operand.dtype, sizes, strides, alignment }
    }

    /// The library reads by columns, so what lies by rows is its own transpose there.
    fn lies_by_rows(self) -> bool {
        self.strides[2] == 1
    }
}

/// Whether the library is there, and not too new for a driver of this version.
pub fn is_usable(driver: std::ffi::c_int) -> bool {
    // SAFETY: it is NVIDIA's library that is loaded, and it is called only if it is there.
    unsafe { sys::is_culib_present() && sys::cublasLtGetCudartVersion() / 1000 <= driver as usize / 1000 }
}

fn failure(cause: CublasError) -> Error {
    match cause.0 {
        sys::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => {
            Error::new(ErrorKind::OutOfMemory, "cuBLASLt found the device full")
        }
        status => Error::new(ErrorKind::Device, format!("cuBLASLt failed with {status:?}")),
    }
}

fn data_type(dtype: DType) -> cudaDataType {
    match dtype {
        DType::F16 => cudaDataType::CUDA_R_16F,
        DType::BF16 => cudaDataType::CUDA_R_16BF,
        DType::F64 => cudaDataType::CUDA_R_64F,
        _ => cudaDataType::CUDA_R_32F,
    }
}

/// Sets an attribute to the bytes of a value.
macro_rules! set {
    ($function:ident($object:expr, $attribute:expr, $value:expr)) => {{
        let value = $value;
        result::$function($object, $attribute, (&raw const value).cast(), size_of_val(&value))
    }};
}

/// A product as the library takes it: `result' = right' left'`.
pub struct Algorithm {
    operation: Handle<sys::cublasLtMatmulDesc_t>,
    /// Of the right side, the left and the result.
    layouts: Vec<Handle<sys::cublasLtMatrixLayout_t>>,
    algorithm: sys::cublasLtMatmulAlgo_t,
    is_double: bool,
}

impl Algorithm {
    fn new(
        handle: sys::cublasLtHandle_t,
        [left, right, target]: [Matrices; 3],
    ) -> std::result::Result<Self, CublasError> {
        let is_double = target.dtype == DType::F64;
        let operation = match is_double {
            true => result::create_matmul_desc(cublasComputeType_t::CUBLAS_COMPUTE_64F, cudaDataType::CUDA_R_64F),
            false => result::create_matmul_desc(cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F),
        }?;
        let algorithm = sys::cublasLtMatmulAlgo_t { data: [0; 8] };
        let mut this = Self { operation: Handle(operation), layouts: Vec::new(), algorithm, is_double };
        // SAFETY: each object is live, and each value has the type of its attribute.
        unsafe {
            for (attribute, side) in [(CUBLASLT_MATMUL_DESC_TRANSA, right), (CUBLASLT_MATMUL_DESC_TRANSB, left)] {
                set!(set_matmul_desc_attribute(operation, attribute, i32::from(!side.lies_by_rows())))?;
            }
            for it @ Matrices { sizes, strides, .. } in [right, left, target] {
                let [along, across] = if it.lies_by_rows() { [2, 1] } else { [1, 2] };
                let layout = result::create_matrix_layout(
                    data_type(it.dtype),
                    sizes[along] as u64,
                    sizes[across] as u64,
                    strides[across],
                )?;
                this.layouts.push(Handle(layout));
                set!(set_matrix_layout_attribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, target.sizes[0] as i32))?;
                set!(set_matrix_layout_attribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, strides[0]))?;
            }
            let preference = result::create_matmul_pref()?;
            let wishes = [
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, right.alignment),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, left.alignment),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, target.alignment),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, target.alignment),
                // Partial sums must not be rounded to halves.
                (
                    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                    sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32,
                ),
            ];
            let [first, second, third] = [0, 1, 2].map(|layout| this.layouts[layout].0);
            let choice = set!(set_matmul_pref_attribute(
                preference,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                WORKSPACE_BYTES as u64
            ))
            .and_then(|()| {
                wishes.into_iter().try_for_each(|wish| set!(set_matmul_pref_attribute(preference, wish.0, wish.1)))
            })
            .and_then(|()| {
                result::get_matmul_algo_heuristic(handle, operation, first, second, third, third, preference)
            });
            result::destroy_matmul_pref(preference)?;
            this.algorithm = choice?.algo;
        }
        Ok(this)
    }
}

impl Drop for Algorithm {
    fn drop(&mut self) {
        // SAFETY: this is their only owner, and the library is done with them once a call has returned.
        unsafe {
            let _ = result::destroy_matmul_desc(self.operation.0);
            self.layouts.iter().for_each(|layout| result::destroy_matrix_layout(layout.0).unwrap_or_default());
        }
    }
}

pub struct Blas {
    handle: Handle<sys::cublasLtHandle_t>,
    workspace: Memory,
    algorithms: Mutex<Cache<[Matrices; 3], Arc<Algorithm>>>,
}

impl Blas {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let workspace = Memory::new(context, WORKSPACE_BYTES)?;
        let handle = context.enter().and_then(|_entered| result::create_handle().map_err(failure))?;
        Ok(Self { handle: Handle(handle), workspace, algorithms: Mutex::new(Cache::new(CAPACITY)) })
    }

    /// The context must have been entered.
    pub fn algorithm(&self, operands: [Matrices; 3]) -> Result<Arc<Algorithm>> {
        let mut algorithms = self.algorithms.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(algorithm) = algorithms.get(&operands) {
            return Ok(algorithm.clone());
        }
        let algorithm = Arc::new(Algorithm::new(self.handle.0, operands).map_err(failure)?);
        algorithms.insert(operands, algorithm.clone(), 1);
        Ok(algorithm)
    }

    /// # Safety
    /// The left side, the right and the result must lie at `addresses`, as the algorithm was told.
    pub unsafe fn multiply(&self, algorithm: &Algorithm, addresses: [u64; 3], stream: CUstream) -> Result<()> {
        let [left, right, target] = addresses.map(|address| address as *mut c_void);
        let [first, second, third] = [0, 1, 2].map(|layout| algorithm.layouts[layout].0);
        let one: *const c_void =
            if algorithm.is_double { (&1f64 as *const f64).cast() } else { (&1f32 as *const f32).cast() };
        let (zero, workspace) = ((&0u64 as *const u64).cast(), self.workspace.address as *mut c_void);
        // SAFETY: the caller's promise. All products go through one stream, so they can share the workspace.
        let outcome = unsafe {
            result::matmul(
                self.handle.0,
                algorithm.operation.0,
                one,
                zero,
                right,
                first,
                left,
                second,
                target,
                third,
                target,
                third,
                &algorithm.algorithm,
                workspace,
                WORKSPACE_BYTES,
                stream.cast(),
            )
        };
        outcome.map_err(failure)
    }
}
