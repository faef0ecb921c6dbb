// Notes which files of the job's folder a rank opens, and when. Each rank has its own copy of the folder, so the hub
// must learn who only added to a file, and who read one without another's changes.
#pragma once

namespace warmgrid::mpi {

// `flags` are those of open().
void note_file_use(const char* path, int flags);

}  // namespace warmgrid::mpi
