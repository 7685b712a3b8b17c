//! The bound on what a catalog's files define. Their size alone does not bound memory, since twenty
//! bytes of text can define an instance that takes a thousand.

/// The most instances, nodes and keys in all files together.
pub const MAX_DEFINITIONS: usize = 500_000;

/// The error for `place`, a file or a directory, when it has more than [`MAX_DEFINITIONS`].
pub fn too_many_definitions(place: &str) -> String {
    format!(
        "{place} defines more than the limit of {MAX_DEFINITIONS} instances, nodes and keys; \
         move some to another catalog"
    )
}
