//! How the process gets its memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

const SMALL_BYTES: usize = 1024;

/// Takes small blocks from mimalloc, and large ones from the system.
///
/// Each column of each staged part takes dozens of small blocks, and glibc is slow with those. mimalloc would keep large
/// blocks for each thread, which raises the peak by half.
pub struct BySize;

fn is_small(size: usize) -> bool {
    size <= SMALL_BYTES
}

// SAFETY: a block is given back with the size that it was asked for with, and so to the allocator that it is from.
unsafe impl GlobalAlloc for BySize {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on, here and below.
        unsafe { if is_small(layout.size()) { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if is_small(layout.size()) { MiMalloc.alloc_zeroed(layout) } else { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if is_small(layout.size()) { MiMalloc.dealloc(block, layout) } else { System.dealloc(block, layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size makes a valid layout. Both blocks hold the bytes that are copied.
        unsafe {
            match (is_small(layout.size()), is_small(size)) {
                (true, true) => MiMalloc.realloc(block, layout, size),
                (false, false) => System.realloc(block, layout, size),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        block.copy_to_nonoverlapping(moved, layout.size().min(size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

/// glibc gives threads up to eight heaps for each core, and keeps what each has freed. With many small files on many
/// threads, that is half of the process's memory. Call before any other thread exists.
#[cfg(target_env = "gnu")]
pub fn limit_heaps() {
    let cores = std::thread::available_parallelism().map_or(1, std::num::NonZeroUsize::get);
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        // SAFETY: it takes two integers.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.clamp(2, 1024) as i32) };
    }
}
