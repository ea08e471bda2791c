//! A folder as a store. `object_store` 0.13 never calls fsync, so its files can be lost with the power.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

use super::{Blob, Entry, Store, Upload, Version};
use crate::{Error, ErrorKind, Result};

const WRITE_BUFFER_BYTES: usize = 256 << 10;

pub struct Local {
    root: PathBuf,
}

impl Local {
    pub fn new(root: PathBuf) -> Self {
        Self { root: if root.as_os_str().is_empty() { ".".into() } else { root } }
    }

    /// A store and an entry through which an open file with no name can be read, for as long as it is open.
    pub fn of_unnamed(file: &File) -> Result<(Arc<dyn Store>, Entry)> {
        // Where opening a descriptor's path shares its offset, as on macOS, reading must start at the top.
        (&*file).rewind()?;
        Ok((Arc::new(Self::new("/dev/fd".into())), entry(file.as_raw_fd().to_string(), &file.metadata()?)))
    }

    fn stage(&self, path: &str) -> Result<Staged> {
        let target = self.root.join(path);
        let temporary = target.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
        let file = in_folder(&temporary, &|| File::create_new(&temporary)).map_err(failed("write", &target))?;
        Ok(Staged { file: BufWriter::with_capacity(WRITE_BUFFER_BYTES, file), temporary, target })
    }

    fn walk(&self, folder: &str, after: &str) -> Result<Vec<Entry>> {
        let place = self.root.join(folder);
        let children = match fs::read_dir(&place).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(Vec::new());
            }
            other => other.map_err(failed("list", &place))?,
        };
        let describe = |mut entries: Vec<Entry>, child: &fs::DirEntry| {
            let name = child.file_name();
            let path = [folder, if folder.is_empty() { "" } else { "/" }, &name.to_string_lossy()].concat();
            let follow = |found: fs::Metadata| if found.is_symlink() { fs::metadata(child.path()) } else { Ok(found) };
            match child.metadata().and_then(follow) {
                Ok(found) if found.is_dir() => entries.extend(self.walk(&path, after)?),
                Ok(found) if found.is_file() && path.as_str() > after => entries.push(entry(path, &found)),
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(failed("list", &child.path())(error));
                }
                _ => {}
            }
            Ok(entries)
        };
        let lists = children.par_iter().with_min_len(1024).try_fold(Vec::new, describe).collect::<Result<Vec<_>>>()?;
        Ok(lists.into_iter().flatten().collect())
    }
}

fn entry(path: String, found: &fs::Metadata) -> Entry {
    // The change time moves even when a tool writes a file and then restores its modification time.
    let tag = itoa::Buffer::new()
        .format(found.ctime().wrapping_mul(1_000_000_000).wrapping_add(found.ctime_nsec()))
        .to_owned();
    Entry { path, size: found.len(), modified_ms: found.mtime() * 1000 + found.mtime_nsec() / 1_000_000, tag }
}

fn version_of(content: &[u8]) -> Version {
    Version { tag: Some(xxhash_rust::xxh3::xxh3_64(content).to_string()), generation: None }
}

impl Store for Local {
    fn locate(&self, path: &str) -> String {
        let place = self.root.join(path);
        place.strip_prefix(".").unwrap_or(&place).display().to_string()
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn read(&self, path: &str) -> Result<Bytes> {
        let place = self.root.join(path);
        fs::read(&place).map(Bytes::from).map_err(failed("read", &place))
    }

    fn open(&self, path: &str) -> Result<Box<dyn Blob>> {
        let place = self.root.join(path);
        let file = File::open(&place).map_err(failed("read", &place))?;
        Ok(Box::new(OpenFile { file, place }))
    }

    fn stream(&self, entry: &Entry) -> Result<Box<dyn Read + Send>> {
        let place = self.root.join(&entry.path);
        Ok(Box::new(File::open(&place).map_err(failed("read", &place))?.take(entry.size)))
    }

    fn find(&self, path: &str) -> Result<Option<Entry>> {
        let place = self.root.join(path);
        match fs::metadata(&place) {
            Ok(found) => Ok(found.is_file().then(|| entry(path.to_owned(), &found))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed("read", &place)(error)),
        }
    }

    fn list(&self, folder: &str, after: &str) -> Result<Vec<Entry>> {
        self.walk(folder, after)
    }

    fn create(&self, path: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(self.stage(path)?))
    }

    fn put_new(&self, path: &str, content: Bytes) -> Result<Option<String>> {
        let mut staged = self.stage(path)?;
        staged.write_all(&content)?;
        // Unlike a rename, a link fails if its name is taken.
        match staged.publish(|from, to| fs::hard_link(from, to)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            other => other.map_err(failed("write", &staged.target))?,
        }
        // The tag moves once more, when the temporary name goes.
        drop(staged);
        Ok(Some(self.find(path)?.map(|entry| entry.tag).unwrap_or_default()))
    }

    fn read_versioned(&self, path: &str) -> Result<Option<(Bytes, Version)>> {
        Ok(self.read_if_there(path)?.map(|content| (content.clone(), version_of(&content))))
    }

    fn replace(&self, path: &str, old: Option<&Version>, content: Bytes) -> Result<Option<Version>> {
        let mut staged = self.stage(path)?;
        staged.write_all(&content)?;
        let rename_if_unchanged = |from: &Path, to: &Path| {
            // The system holds this lock only from the comparison to the rename, and drops it if the process dies.
            // Where it has no locks, the comparison alone must do.
            let folder = File::open(to.parent().unwrap_or(to))?;
            let is_free = !matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock));
            let found = fs::read(to).ok().map(|content| version_of(&content));
            if is_free && found.as_ref() == old {
                fs::rename(from, to)
            } else {
                Err(io::ErrorKind::AlreadyExists.into())
            }
        };
        match staged.publish(rename_if_unchanged) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            other => other.map(|()| Some(version_of(&content))).map_err(failed("write", &staged.target)),
        }
    }

    fn put_locked(&self, path: &str, content: &[u8]) -> Result<Option<File>> {
        let staged = self.stage(path)?;
        let mut file = staged.file.get_ref().try_clone()?;
        if file.try_lock().is_err() {
            return Ok(None);
        }
        // Even on a full disk there is usually room for a name.
        let _ = file.write_all(content);
        fs::rename(&staged.temporary, &staged.target).map_err(failed("write", &staged.target))?;
        Ok(Some(file))
    }

    fn is_abandoned(&self, path: &str) -> Option<bool> {
        let Ok(file) = File::open(self.root.join(path)) else { return Some(false) };
        match file.try_lock_shared() {
            Ok(()) => Some(file.metadata().is_ok_and(|found| found.nlink() > 0)),
            Err(fs::TryLockError::WouldBlock) => Some(false),
            Err(fs::TryLockError::Error(_)) => None,
        }
    }

    fn duplicate(&self, from: &str, to: &str) -> Result<()> {
        let (source, target) = (self.root.join(from), self.root.join(to));
        match in_folder(&target, &|| fs::hard_link(&source, &target)) {
            Ok(()) => sync_folder_of(&target).map_err(failed("write", &target)),
            // Layers on different devices cannot share a file.
            Err(_) => {
                let mut staged = self.stage(to)?;
                io::copy(&mut File::open(&source).map_err(failed("read", &source))?, &mut staged)?;
                staged.finish()
            }
        }
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        paths.iter().map(|path| self.root.join(path)).try_for_each(|place| match fs::remove_file(&place) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("delete", &place)(error)),
            _ => Ok(()),
        })
    }
}

struct OpenFile {
    file: File,
    place: PathBuf,
}

impl Blob for OpenFile {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        // Unlike the standard library's, this call fills memory that has not been zeroed first.
        let length = range.end.saturating_sub(range.start) as usize;
        let mut buffer = Vec::with_capacity(length);
        while buffer.len() < length {
            let offset = range.start + buffer.len() as u64;
            let read = retry_on_intr(|| pread(&self.file, spare_capacity(&mut buffer), offset));
            if read.map_err(|error| failed("read", &self.place)(error.into()))? == 0 {
                return Err(failed("read", &self.place)(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        buffer.truncate(length);
        Ok(buffer.into())
    }
}

struct Staged {
    file: BufWriter<File>,
    temporary: PathBuf,
    target: PathBuf,
}

impl Staged {
    fn publish(&mut self, name: impl FnOnce(&Path, &Path) -> io::Result<()>) -> io::Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_data()?;
        name(&self.temporary, &self.target)?;
        sync_folder_of(&self.target)
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| io::Error::other(failed("write", &self.target)(error)))
    }

    /// Nothing is promised before `finish`, so there is nothing to do sooner.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Staged {
    fn finish(&mut self) -> Result<()> {
        self.publish(|from, to| fs::rename(from, to)).map_err(failed("write", &self.target))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // After a rename it is gone already; what a crash leaves, vacuum removes.
        let _ = fs::remove_file(&self.temporary);
    }
}

/// Runs `make`, and if the folder of `place` is missing, makes that durably and runs it again.
fn in_folder<T>(place: &Path, make: &dyn Fn() -> io::Result<T>) -> io::Result<T> {
    match (make(), place.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            match in_folder(folder, &|| fs::create_dir(folder)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => sync_folder_of(folder)?,
            }
            make()
        }
        (made, _) => made,
    }
}

fn sync_folder_of(place: &Path) -> io::Result<()> {
    File::open(place.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")))?.sync_all()
}

fn failed<'a>(action: &'a str, place: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| {
        let (kind, hint) = match error.kind() {
            io::ErrorKind::NotFound => {
                (ErrorKind::Missing, "put the file back; if a current or history table lost it, run `silt rebuild`")
            }
            io::ErrorKind::StorageFull => {
                (ErrorKind::Storage, "free some space and run again: nothing half written was committed")
            }
            _ => (ErrorKind::Storage, "check the path and its permissions, then run again"),
        };
        Error::new(kind, format!("cannot {action} {}: {error}", place.display())).hint(hint)
    }
}
