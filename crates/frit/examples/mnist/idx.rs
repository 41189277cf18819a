//! MNIST's IDX files: two zeros, a type, a rank, a big-endian size for each axis, and then the elements.

use std::fs;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use frit::prelude::*;
use frit::{Error, Result};

const GZIP: [u8; 2] = [0x1f, 0x8b];
const UNSIGNED_BYTES: u8 = 8;

/// The images and labels of the part `train` or `t10k`.
pub fn digits(folder: &Path, part: &str) -> Result<[Tensor; 2]> {
    let images = read(folder, &format!("{part}-images-idx3-ubyte"))?;
    let labels = read(folder, &format!("{part}-labels-idx1-ubyte"))?.to_dtype(DType::I64);
    let (count, shapes) = (labels.numel()?, [images.shape()?, labels.shape()?]);
    if count == 0 || shapes != [vec![count, 28, 28], vec![count]] {
        return Err(Error::msg(format!("`{part}` should have images of 28 by 28 with a label each, not {shapes:?}")));
    }
    if labels.gt(9).any(..).item()? {
        return Err(Error::msg(format!("`{part}` has a label that is not a digit")));
    }
    Ok([images, labels])
}

fn read(folder: &Path, name: &str) -> Result<Tensor> {
    let path = [folder.join(name), folder.join(name).with_extension("gz")].into_iter().find(|path| path.is_file());
    let path = path.ok_or_else(|| Error::msg(format!("{} has no file {name} or {name}.gz", folder.display())))?;
    let tensor = fs::read(&path).map_err(Error::from).and_then(decode);
    tensor.map_err(|cause| Error::msg(format!("cannot read {}: {cause}", path.display())))
}

fn decode(mut bytes: Vec<u8>) -> Result<Tensor> {
    if bytes.starts_with(&GZIP) {
        let packed = std::mem::take(&mut bytes);
        let unpacked = MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes);
        unpacked.map_err(|cause| Error::msg(format!("its gzip data is damaged: {cause}")))?;
    }
    let [0, 0, UNSIGNED_BYTES, rank, rest @ ..] = &bytes[..] else {
        return Err(Error::msg("it is not an IDX file of bytes"));
    };
    let (sizes, elements) = rest.split_at_checked(4 * usize::from(*rank)).ok_or_else(|| Error::msg("it is cut off"))?;
    let shape: Vec<usize> = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    if shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size)) != Some(elements.len()) {
        return Err(Error::msg(format!("it has {} elements, which is wrong for the shape {shape:?}", elements.len())));
    }
    Ok(Tensor::from_vec(elements.to_vec(), shape))
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    const FILE: [u8; 14] = [0, 0, 8, 2, 0, 0, 0, 1, 0, 0, 0, 2, 7, 9];

    #[test]
    fn a_file_is_read_gzipped_or_not_and_refused_if_it_is_cut_anywhere() -> Result<()> {
        let mut packed = Vec::new();
        GzEncoder::new(&FILE[..], Compression::fast()).read_to_end(&mut packed)?;
        for bytes in [&FILE[..], &packed] {
            let tensor = decode(bytes.to_vec())?;
            assert_eq!((tensor.shape()?, tensor.to_vec::<u8>()?), (vec![1, 2], vec![7, 9]));
            assert!((0..bytes.len()).all(|length| decode(bytes[..length].to_vec()).is_err()));
        }
        Ok(())
    }
}
