"""The commit: stage, switch in one step, and tidy up, on a disk or an object store.

The documents of a path are its manifest and, with splits, their manifests and their list. The
path's own manifest is the primary one.

1. Stage. The writer reads the documents, and writes its files where no document points: in a work
   folder, or on an object store under names that hold its token.
2. Switch. It replaces the primary document with a pending one, in the state `made`, provided that
   the document is still the one that it read. This one step is the commit.
3. Tidy up. It removes the old files, moves the staged ones to their names, makes each document
   plain, and clears what earlier writers have left.

A pending document holds the versions `before` and `after`. It stands for `after` if the primary one
is `made` by the same `commit`, and otherwise for `before`. It lists the files that are `arriving`
from the `work_folder` and those that are `leaving`, so a Reader finds each file, moved or not.
With splits, the primary document first becomes pending in the state `open`, and lists the `splits`.
Their documents then become pending, and point to the `primary`. A writer that finds a pending
document turns `open` into `void`, and tidies up: forwards for `made`, and backwards for `void`.

Why it is safe:
- All the documents take their meaning from one state, and no old file is touched until that is
  `made`. The primary is tidied last, so it speaks for the others as long as they need it.
- A document is replaced in one step, and each file that it lists is always in one of two places.
- The pending document says all that is left to do, and each step can be repeated.
- A writer replaces a document only if that is what it read, and `void` never becomes `made`.
- With `sync`, files and folders are flushed before the document that depends on them.

Safety does not rest on the local lock. A writer renames through a subfolder of its own, and a new
writer first takes away those of all others. On an object store, a commit of splits leaves no
manifest at the path itself. So a writer that found none first makes the document `open`, and then
checks the file `claim` in its work folder, which such a commit changes.
"""
