//! Changes one field of a protobuf message and keeps the lengths around it right, which flipping a byte seldom does.

#[derive(Clone, PartialEq)]
enum Content {
    Integer(u64),
    /// Of the width that the field's key gives.
    Fixed(Vec<u8>),
    Bytes(Vec<u8>),
    Message(Vec<Field>),
}

/// A key, which is a number and an encoding, and what follows it.
type Field = (u64, Content);

const FLOATS: [f32; 10] = [0.0, -0.0, 0.5, -1.0, 3.0, 1e-30, 1e9, 1e30, f32::INFINITY, f32::NAN];

/// Bytes that lie deeper are not taken apart.
const MOST_LEVELS: usize = 16;

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % end
    }

    /// Small, near `old`, or near a power of two.
    fn integer(&mut self, old: u64) -> u64 {
        let near = [0, 0, old, old, 1 << [8, 16, 24, 31, 32, 40, 55, 62, 63][self.below(9)]][self.below(5)];
        let number = near.wrapping_add([0, 0, 1, 1, 2, 3, u64::MAX, u64::MAX][self.below(8)]);
        if self.below(8) == 0 { number.wrapping_neg() } else { number }
    }
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)))
}

fn write_varint(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Whatever reads as a message is taken for one.
fn read(mut bytes: &[u8], level: usize) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = read_varint(&mut bytes).filter(|key| (1..32).contains(&(key >> 3)) && level < MOST_LEVELS)?;
        let content = match key & 7 {
            0 => Content::Integer(read_varint(&mut bytes)?),
            1 => Content::Fixed(bytes.split_off(..8)?.into()),
            5 => Content::Fixed(bytes.split_off(..4)?.into()),
            2 => {
                let length = usize::try_from(read_varint(&mut bytes)?).ok()?;
                let inner = bytes.split_off(..length)?;
                read(inner, level + 1).map_or_else(|| Content::Bytes(inner.into()), Content::Message)
            }
            _ => return None,
        };
        fields.push((key, content));
    }
    Some(fields)
}

fn write(fields: &[Field]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, content) in fields {
        write_varint(*key, &mut bytes);
        let mut counted = |inner: &[u8]| {
            write_varint(inner.len() as u64, &mut bytes);
            bytes.extend(inner);
        };
        match content {
            Content::Bytes(inner) => counted(inner),
            Content::Message(inner) => counted(&write(inner)),
            Content::Fixed(inner) => bytes.extend(inner),
            Content::Integer(number) => write_varint(*number, &mut bytes),
        }
    }
    bytes
}

/// The positions that lead to each field, at any depth.
fn paths(fields: &[Field], above: &[usize], all: &mut Vec<Vec<usize>>) {
    for (position, (_, content)) in fields.iter().enumerate() {
        let path = [above, &[position]].concat();
        if let Content::Message(inner) = content {
            paths(inner, &path, all);
        }
        // Numbers are where most faults lie.
        let weight = if matches!(content, Content::Integer(_) | Content::Fixed(_)) { 4 } else { 1 };
        all.extend(std::iter::repeat_n(path, weight));
    }
}

/// The message that holds the field at `path`, and its position there.
fn find<'a>(fields: &'a mut Vec<Field>, path: &[usize]) -> (&'a mut Vec<Field>, usize) {
    let [first, rest @ ..] = path else { unreachable!("a path is never empty") };
    if rest.is_empty() {
        return (fields, *first);
    }
    let Content::Message(inner) = &mut fields[*first].1 else { unreachable!("a path leads through messages") };
    find(inner, rest)
}

/// An integer, or the name of a dynamic axis.
fn number(content: &Content) -> Option<u64> {
    match content {
        Content::Integer(number) => Some(*number),
        Content::Bytes(bytes) => str::from_utf8(bytes).ok()?.parse().ok(),
        _ => None,
    }
}

/// Changes every size that is `old`.
fn replace(fields: &mut [Field], old: u64, new: u64) {
    // An element type has the same key as a size, but comes with a shape.
    let is_type = matches!(fields, [(8, Content::Integer(_)), (18, Content::Message(_))]);
    for (key, content) in fields {
        match content {
            Content::Message(inner) => replace(inner, old, new),
            _ if is_type || number(content) != Some(old) => {}
            Content::Integer(_) if [1, 3, 7, 8].contains(&(*key >> 3)) => *content = Content::Integer(new),
            Content::Bytes(bytes) => *bytes = new.to_string().into(),
            _ => {}
        }
    }
}

/// `None` leaves the change to libFuzzer.
pub fn mutated(bytes: &[u8], seed: u32) -> Option<Vec<u8>> {
    let (mut model, mut random, mut all) = (read(bytes, 0)?, Random(seed.into()), Vec::new());
    paths(&model, &[], &mut all);
    if all.is_empty() || random.below(32) == 0 {
        return None;
    }
    let path = &all[random.below(all.len())];
    // One at the same depth is likely to be of the same kind, such as another name or another node.
    let peers: Vec<_> = all.iter().filter(|other| other.len() == path.len()).collect();
    let (fields, at) = find(&mut model, peers[random.below(peers.len())]);
    let peer = fields[at].clone();

    let (fields, at) = find(&mut model, path);
    // Sizes that must agree only do so if they change together.
    if random.below(4) == 0
        && let Some(old) = number(&fields[at].1)
    {
        replace(&mut model, old, random.integer(old));
        return Some(write(&model));
    }
    match (random.below(12), &mut fields[at]) {
        (0, _) => drop(fields.remove(at)),
        (1, field) => {
            let copy = field.clone();
            fields.insert(at, copy);
        }
        (2, _) => {
            let other = random.below(fields.len());
            fields.swap(at, other);
        }
        (3, _) => fields.insert(at, peer),
        (_, (_, Content::Integer(number))) => *number = random.integer(*number),
        (_, (_, Content::Fixed(bytes))) => {
            bytes[..4].copy_from_slice(&FLOATS[random.below(FLOATS.len())].to_le_bytes())
        }
        // Its dictionary learns the names that the crate compares.
        (4..7, (_, Content::Bytes(bytes))) => {
            let length = bytes.len();
            bytes.resize(length + 16, 0);
            let length = libfuzzer_sys::fuzzer_mutate(bytes, length, length + 16);
            bytes.truncate(length);
        }
        (_, field) if field.0 & 7 == peer.0 & 7 => field.1 = peer.1,
        _ => drop(fields.remove(at)),
    }
    Some(write(&model))
}
