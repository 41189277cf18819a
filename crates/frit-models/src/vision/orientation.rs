//! Turning a photograph the way that its camera was held.

use frit::Tensor;

const ORIENTATION_TAG: u16 = 0x0112;
const ENTRY_BYTES: usize = 12;

/// `image` is `[channels, height, width]`. It stays as it is if the EXIF block is absent or makes no sense.
pub fn upright(image: Tensor, exif: Option<&[u8]>) -> Tensor {
    match exif.and_then(orientation) {
        Some(2) => image.flip(2),
        Some(3) => image.flip([1, 2]),
        Some(4) => image.flip(1),
        Some(5) => image.transpose(1, 2),
        Some(6) => image.transpose(1, 2).flip(2),
        Some(7) => image.transpose(1, 2).flip([1, 2]),
        Some(8) => image.transpose(1, 2).flip(1),
        _ => image,
    }
}

/// The block is a TIFF file: a byte order, the place of a directory, and there a count of entries, each of which has
/// a tag first and a value last.
fn orientation(exif: &[u8]) -> Option<u16> {
    let is_little_endian = exif.starts_with(b"II");
    let from_bytes = if is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
    let short = |at: usize| exif.get(at..)?.first_chunk().copied().map(from_bytes);
    let [low, high] = if is_little_endian { [4, 6] } else { [6, 4] };
    let directory = usize::from(short(high)?) << 16 | usize::from(short(low)?);
    let mut entries = (0..usize::from(short(directory)?)).map(|number| directory + 2 + number * ENTRY_BYTES);
    short(entries.find(|&entry| short(entry) == Some(ORIENTATION_TAG))? + 8)
}
