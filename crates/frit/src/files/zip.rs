//! Zip archives, which both NumPy and PyTorch use.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use flate2::CrcWriter;
use rawzip::path::{EntryPath, ZipFilePath};
use rawzip::{CompressionMethod, DataDescriptorOutput, ZipArchive, ZipArchiveWriter, ZipFileHeaderRecord, ZipLocator};

use super::failure::invalid;
use super::input::{OpenFile, Span};
use super::limits::check_count;

/// Deflate cannot make anything smaller by more than this.
const GREATEST_RATIO: u64 = 1032;

/// Finds every member, by name, and reads none.
pub(super) fn members(file: &Arc<OpenFile>) -> io::Result<BTreeMap<String, Span>> {
    let [mut buffer, mut scratch] = [(); 2].map(|()| vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE]);
    let archive = ZipLocator::new().locate_in_reader(file, &mut buffer, file.length());
    let archive = archive.map_err(|(_, error)| from_zip("it is cut off or is not a zip archive", error))?;
    check_count(archive.entries_hint() as usize, "members")?;
    let (mut records, mut members) = (archive.entries(&mut buffer), BTreeMap::new());
    while let Some(record) = records.next_entry().map_err(|error| from_zip("its zip directory is damaged", error))? {
        let name = String::from_utf8_lossy(record.file_path().as_bytes()).into_owned();
        let span = locate(&archive, &record, &name, &mut scratch)?;
        if members.insert(name.clone(), span).is_some() {
            return Err(invalid(format!("it has two members named `{name}`")));
        }
    }
    if members.len() as u64 != archive.entries_hint() {
        return Err(invalid(format!(
            "its zip directory lists {} of {} members",
            members.len(),
            archive.entries_hint()
        )));
    }
    Ok(members)
}

fn locate(
    archive: &ZipArchive<&Arc<OpenFile>>,
    record: &ZipFileHeaderRecord,
    name: &str,
    scratch: &mut [u8],
) -> io::Result<Span> {
    let refuse = |cause: &str| invalid(format!("the member `{name}` {cause}"));
    let damaged = |error| from_zip(&format!("the member `{name}` is damaged"), error);
    let entry = archive.get_entry(record.wayfinder()).map_err(damaged)?;
    // No checksum covers a name, but there are two copies of it.
    if entry.local_header(scratch).map_err(damaged)?.file_path().as_bytes() != record.file_path().as_bytes() {
        return Err(refuse("is damaged: its own header gives another name"));
    } else if record.flags().is_encrypted() {
        return Err(refuse("is encrypted"));
    }
    let (start, end) = entry.compressed_data_range();
    let stored = Span::plain(archive.get_ref(), start, end - start).ok_or_else(|| refuse("is cut off"))?;
    let length = record.uncompressed_size_hint();
    let (is_deflated, is_possible) = match record.compression_method() {
        CompressionMethod::STORE => (false, length == stored.length),
        CompressionMethod::DEFLATE => (true, length / GREATEST_RATIO <= stored.length),
        other => return Err(refuse(&format!("is compressed by method {other}, and frit reads only deflate"))),
    };
    if !is_possible {
        return Err(refuse(&format!("is damaged: it claims to hold {length} bytes in {}", stored.length)));
    }
    // PyTorch writes 0 when it is told to save without checksums.
    let checksum = Some(record.crc32()).filter(|&checksum| checksum != 0);
    Ok(Span { length, is_deflated, checksum, ..stored })
}

/// Writes members one after another, uncompressed, and with 64-bit sizes where they are needed.
pub(super) struct Writer<'a>(ZipArchiveWriter<&'a mut dyn Write>);

impl<'a> Writer<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self(ZipArchiveWriter::new(output))
    }

    pub fn add(&mut self, name: &str, encode: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        // A conformant path is marked as UTF-8, but is also tidied, which would rename `dense/kernel:0`.
        let path = match name {
            _ if name.contains('\0') => None,
            _ if name.is_ascii() => Some(EntryPath::verbatim(name.as_bytes())),
            _ => (ZipFilePath::from_str(name).as_str() == name).then(|| EntryPath::conformant(name)),
        };
        let path = path.ok_or_else(|| invalid(format!("a zip archive cannot hold the name `{name}`")))?;
        let (mut member, _) = self.0.new_file(path).start().map_err(unwritable)?;
        // Several times quicker than the archive's own checksum.
        let mut output = CrcWriter::new(&mut member);
        encode(&mut output)?;
        let descriptor = DataDescriptorOutput::new(output.crc().sum(), member.compressed_bytes());
        member.finish(descriptor).map(drop).map_err(unwritable)
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.finish().map(drop).map_err(unwritable)
    }
}

fn unwritable(error: rawzip::Error) -> io::Error {
    from_zip("a zip archive cannot hold it", error)
}

fn from_zip(context: &str, error: rawzip::Error) -> io::Error {
    match error.into_kind() {
        rawzip::ErrorKind::IO(error) => error,
        cause => invalid(format!("{context} ({cause})")),
    }
}
