//! The smallest whole file of each format that is checked.

/// A stored zip archive of `files`, without checksums.
pub fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let (mut archive, mut directory) = (Vec::new(), Vec::new());
    for (name, data) in files {
        let size = (data.len() as u32).to_le_bytes();
        let lengths = [&size[..], &size, &(name.len() as u32).to_le_bytes()].concat();
        let offset = (archive.len() as u32).to_le_bytes();
        let entry: [&[u8]; 6] = [
            b"PK\x01\x02",
            &[0; 16],
            &lengths,
            &[0; 10],
            &offset,
            name.as_bytes(),
        ];
        directory.extend(entry.concat());
        archive.extend([b"PK\x03\x04", &[0; 14][..], &lengths, name.as_bytes(), data].concat());
    }
    let place = [directory.len() as u32, archive.len() as u32].map(u32::to_le_bytes);
    [
        &archive,
        &directory,
        &b"PK\x05\x06"[..],
        &[0; 8],
        &place.concat(),
        &[0; 2],
    ]
    .concat()
}

/// A file like those that `torch.save` writes. `tag` makes its contents differ from others.
pub fn torch(tag: &str) -> Vec<u8> {
    zip(&[
        ("archive/data.pkl", tag.as_bytes()),
        ("archive/version", b"3"),
    ])
}

pub fn safetensors() -> Vec<u8> {
    safetensors_of(b"data")
}

/// A file with one tensor, whose bytes are `data`.
pub fn safetensors_of(data: &[u8]) -> Vec<u8> {
    let size = data.len();
    let tensor = format!(r#"{{"dtype":"U8","shape":[{size}],"data_offsets":[0,{size}]}}"#);
    let header = format!(r#"{{"__metadata__":{{"format":"pt"}},"w":{tensor}}}"#);
    let length = (header.len() as u64).to_le_bytes();
    [&length, header.as_bytes(), data].concat()
}

/// A version 0 superblock, which has the file's length at byte 40.
pub fn hdf5() -> Vec<u8> {
    let mut file = vec![0; 200];
    file[..8].copy_from_slice(b"\x89HDF\r\n\x1a\n");
    (file[13], file[14], file[40]) = (8, 8, 200);
    file
}
