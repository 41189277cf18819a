//! Reading JPEG and PNG files.

use std::fmt::Display;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use frit::{Error, ErrorKind, Result, Tensor};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::orientation::upright;
use crate::panics::contain;

/// A small file can claim any size. This is where Pillow stops too.
const MOST_PIXELS: usize = 178_956_970;
/// JPEG's own limit.
const LONGEST_SIDE: usize = 65_535;
/// A JPEG spends at least one bit on each block of 8 by 8.
const MOST_JPEG_PIXELS_A_BYTE: usize = 8 * 64;
/// A byte of a PNG inflates to at most 1032, and a pixel takes at least one bit of those.
const MOST_PNG_PIXELS_A_BYTE: usize = 1032 * 8;
/// Above what the largest image takes with 8 bits a sample and no compression.
const MOST_FILE_BYTES: u64 = 1_000_000_000;

/// Rows of pixels as a file stores them: grey or RGB, perhaps with alpha last.
struct Stored {
    samples: Vec<u8>,
    height: usize,
    width: usize,
    exif: Option<Vec<u8>>,
}

/// An image as upright RGB bytes, `[3, height, width]`. Alpha is dropped, and colour profiles are ignored.
pub fn read(path: &Path) -> Result<Tensor> {
    // The rest is read only if it is an image.
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.by_ref().take(4).read_to_end(&mut bytes)?;
    let (format, decode): (_, fn(&[u8]) -> _) = match &bytes[..] {
        [] => return Err(Error::new(ErrorKind::Format, "the file is empty")),
        [0xff, 0xd8, ..] => ("JPEG", decode_jpeg),
        b"\x89PNG" => ("PNG", decode_png),
        _ => return Err(Error::new(ErrorKind::Format, "not a JPEG or PNG image")),
    };
    let length = file.metadata()?.len();
    if length > MOST_FILE_BYTES {
        return Err(Error::new(
            ErrorKind::Format,
            format!("it has {length} bytes, but the limit is {MOST_FILE_BYTES}"),
        ));
    }
    // A pipe states no length.
    file.take(MOST_FILE_BYTES).read_to_end(&mut bytes)?;
    let Stored { samples, height, width, exif } =
        contain(|| decode(&bytes)).map_err(|problem| damaged(format, problem))??;
    let channels = samples.len() / (height * width);
    let planes = Tensor::from_vec(samples, [height, width, channels]).permute([2, 0, 1]);
    let colours = if channels < 3 { 1 } else { 3 };
    Ok(upright(planes.narrow(0, 0, colours).expand([3, height, width]), exif.as_deref()))
}

/// Refuses a size that is empty or too large, before any memory is taken for it.
fn check_size(height: usize, width: usize) -> Result<()> {
    if height.max(width) <= LONGEST_SIDE && (1..=MOST_PIXELS).contains(&(height * width)) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Format,
        format!(
            "the image is {width} by {height} pixels, but must have 1 to {LONGEST_SIDE} a side, and at most {MOST_PIXELS}"
        ),
    ))
}

/// Refuses a size that the file is too short for, also before any memory is taken.
fn check_room(format: &str, bytes: &[u8], pixels_a_byte: usize, height: usize, width: usize) -> Result<()> {
    if height * width / pixels_a_byte > bytes.len() {
        return Err(damaged(format, format!("{} bytes cannot hold {width} by {height} pixels", bytes.len())));
    }
    Ok(())
}

fn decode_jpeg(bytes: &[u8]) -> Result<Stored> {
    let undecodable = |error| damaged("JPEG", error);
    let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGB);
    let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(bytes), options);
    decoder.decode_headers().map_err(undecodable)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    check_size(height, width)?;
    check_room("JPEG", bytes, MOST_JPEG_PIXELS_A_BYTE, height, width)?;
    // Stray bytes between headers do no harm. From here on, a lenient decoder would make up the pixels that it lacks.
    decoder.set_options(options.set_strict_mode(true));
    Ok(Stored { samples: decoder.decode().map_err(undecodable)?, height, width, exif: decoder.exif().cloned() })
}

fn decode_png(bytes: &[u8]) -> Result<Stored> {
    let undecodable = |error| damaged("PNG", error);
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let (width, height) = decoder.read_header_info().map_err(undecodable)?.size();
    let (height, width) = (height as usize, width as usize);
    check_size(height, width)?;
    check_room("PNG", bytes, MOST_PNG_PIXELS_A_BYTE, height, width)?;
    let mut reader = decoder.read_info().map_err(undecodable)?;
    let mut samples = vec![0; height * width * reader.output_color_type().0.samples()];
    reader.next_frame(&mut samples).map_err(undecodable)?;
    // The orientation may come after the pixels. Those are whole, so damage beyond them does no harm.
    let _ = reader.finish();
    Ok(Stored { samples, height, width, exif: reader.info().exif_metadata.as_deref().map(Vec::from) })
}

fn damaged(format: &str, error: impl Display) -> Error {
    let words: Vec<_> = error.to_string().split_whitespace().map(String::from).collect();
    Error::new(
        ErrorKind::Format,
        format!("the {format} image is damaged or of an unsupported kind: {}", words.join(" ")),
    )
}
