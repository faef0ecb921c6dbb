// The calls of MPI-IO. Those that need not block do, and collective reads and writes are independent ones.
#include <unistd.h>

#include <numeric>

#include "jobs/mpi/rank/collective.hpp"
#include "jobs/mpi/rank/file.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

// A handle is a place here, counted from 1.
std::deque<std::unique_ptr<File>>& open_files() {
  static auto* const files = new std::deque<std::unique_ptr<File>>;
  return *files;
}

File* find_file(MPI_File handle) {
  const Word place = converted<Word>(handle) - 1;
  return place < open_files().size() ? open_files()[place].get() : nullptr;
}

MPI_Errhandler& handler_of(MPI_File handle) {
  static MPI_Errhandler by_default = MPI_ERRORS_RETURN;
  return find_file(handle) != nullptr ? find_file(handle)->handler : by_default;
}

template <class Body>
int guarded_file(MPI_File handle, Body body) {
  try {
    body();
    return MPI_SUCCESS;
  } catch (const Mistake& mistake) {
    if (handler_of(handle) != MPI_ERRORS_RETURN) fail_in_call(mistake);
    return mistake.code;
  }
}

template <class Body>
int with_file(MPI_File handle, Body body) {
  return guarded_file(handle, [&] {
    require(find_file(handle) != nullptr, MPI_ERR_FILE, "the file is null or closed");
    body(*find_file(handle));
  });
}

enum class Place { given, own_pointer, shared_pointer, ordered };

std::int64_t offset_for(File& file, Place place, std::int64_t units) {
  if (place == Place::own_pointer) return file.pointer;
  if (place == Place::shared_pointer) return file.ask(FileRequest::move_pointer, units);
  const std::vector<std::int64_t> all = gathered(file.comm, units);
  return std::accumulate(
      all.begin(), all.begin() + file.comm->rank,
      file.ask_together(FileRequest::move_pointer, std::accumulate(all.begin(), all.end(), std::int64_t{0})));
}

// The forms of a read or a write. `Offset` is there if the place is given.
template <bool writes, Place place, class Count, class... Offset>
struct Transfer {
  static std::int64_t move(File& file, Offset... given, const Buffer& buffer) {
    const std::int64_t units = static_cast<std::int64_t>(buffer.bytes()) / file.view.unit_bytes();
    const std::int64_t offset = place == Place::given ? (given + ... + 0) : offset_for(file, place, units);
    const std::int64_t bytes = writes ? file.write(offset, buffer) : file.read(offset, buffer);
    if (place == Place::own_pointer) file.pointer += bytes / file.view.unit_bytes();
    return bytes;
  }
  static int blocking(MPI_File handle, Offset... given, void* at, Count count, MPI_Datatype type,
                      MPI_Status* status) {
    return with_file(handle,
                     [&](File& file) { set_status(status, 0, 0, move(file, given..., {at, count, type})); });
  }
  // Many programs count on it to order the ranks, as the usual libraries do.
  static int together(MPI_File handle, Offset... given, void* at, Count count, MPI_Datatype type,
                      MPI_Status* status) {
    const int code = blocking(handle, given..., at, count, type, status);
    if (find_file(handle) != nullptr && writes) meet(find_file(handle)->comm);
    return code;
  }
  static int immediate(MPI_File handle, Offset... given, void* at, Count count, MPI_Datatype type,
                       MPI_Request* request) {
    return with_file(handle, [&](File& file) {
      *request = the_rank().requests.add(
          {.file_bytes = static_cast<std::uint64_t>(move(file, given..., {at, count, type}))});
    });
  }
  static int begin(MPI_File handle, Offset... given, void* at, Count count, MPI_Datatype type) {
    return with_file(handle, [&](File& file) { file.split_bytes = move(file, given..., {at, count, type}); });
  }
};

int end_transfer(MPI_File handle, void*, MPI_Status* status) {
  return with_file(handle, [&](const File& file) { set_status(status, 0, 0, file.split_bytes); });
}

std::int64_t sought(File& file, std::int64_t now, MPI_Offset offset, int whence) {
  const std::int64_t from = whence == MPI_SEEK_SET ? 0
                            : whence == MPI_SEEK_CUR
                                ? now
                                : file.view.units_before(file.ask(FileRequest::get_size));
  require(from + offset >= 0, MPI_ERR_ARG, "the position is before the view");
  return from + offset;
}

MPI_Datatype copy_of(const Buffer& holder) {
  MPI_Datatype type = holder.type();
  if (!holder.is_named()) check(REAL(Type_dup)(holder.type(), &type));
  return type;
}

}  // namespace

#define BIND_TRANSFER(name, form, writes, place, ...)                                     \
  BIND(File_##name, Transfer<writes, Place::place, int __VA_OPT__(, ) __VA_ARGS__>::form) \
  BIND(File_##name##_c, Transfer<writes, Place::place, MPI_Count __VA_OPT__(, ) __VA_ARGS__>::form)
#define BIND_TRANSFERS(verb, writes)                                    \
  BIND_TRANSFER(verb, blocking, writes, own_pointer)                    \
  BIND_TRANSFER(verb##_all, together, writes, own_pointer)              \
  BIND_TRANSFER(verb##_all_begin, begin, writes, own_pointer)           \
  BIND_TRANSFER(i##verb, immediate, writes, own_pointer)                \
  BIND_TRANSFER(i##verb##_all, immediate, writes, own_pointer)          \
  BIND_TRANSFER(verb##_at, blocking, writes, given, MPI_Offset)         \
  BIND_TRANSFER(verb##_at_all, together, writes, given, MPI_Offset)     \
  BIND_TRANSFER(verb##_at_all_begin, begin, writes, given, MPI_Offset)  \
  BIND_TRANSFER(i##verb##_at, immediate, writes, given, MPI_Offset)     \
  BIND_TRANSFER(i##verb##_at_all, immediate, writes, given, MPI_Offset) \
  BIND_TRANSFER(verb##_shared, blocking, writes, shared_pointer)        \
  BIND_TRANSFER(i##verb##_shared, immediate, writes, shared_pointer)    \
  BIND_TRANSFER(verb##_ordered, together, writes, ordered)              \
  BIND_TRANSFER(verb##_ordered_begin, begin, writes, ordered)           \
  BIND(File_##verb##_all_end, end_transfer)                             \
  BIND(File_##verb##_at_all_end, end_transfer)                          \
  BIND(File_##verb##_ordered_end, end_transfer)

BIND_TRANSFERS(read, false)
BIND_TRANSFERS(write, true)

TAKE_OVER(File_open, MPI_Comm comm, const char* name, int mode, MPI_Info, MPI_File* made) {
  *made = MPI_FILE_NULL;
  return guarded_file(*made, [&] {
    auto file = std::make_unique<File>(the_rank().communicators.at(comm), plain_file_name(name), mode);
    file->handler = handler_of(MPI_FILE_NULL);
    const Word place = std::ranges::find_if(open_files(), std::logical_not()) - open_files().begin();
    (place < open_files().size() ? open_files()[place] : open_files().emplace_back()) = std::move(file);
    *made = converted<MPI_File>(place + 1);
  });
}

TAKE_OVER(File_close, MPI_File* handle) {
  return with_file(*handle, [&](File& file) {
    file.close();
    open_files()[converted<Word>(std::exchange(*handle, MPI_FILE_NULL)) - 1].reset();
  });
}

TAKE_OVER(File_delete, const char* name, MPI_Info) {
  return guarded_file(MPI_FILE_NULL, [&] {
    if (::unlink(plain_file_name(name).c_str()) != 0) throw file_mistake(errno, name);
  });
}

TAKE_OVER(File_set_view, MPI_File handle, MPI_Offset start, MPI_Datatype unit, MPI_Datatype tile,
          const char* representation, MPI_Info) {
  if (::strcasecmp(representation, "native") != 0 && ::strcasecmp(representation, "internal") != 0)
    stop_job(1, std::string("called MPI_File_set_view with \"") + representation +
                    "\", which --resilient does not support");
  return with_file(handle, [&](File& file) {
    if (start == MPI_DISPLACEMENT_CURRENT)
      start = file.view.place_of(file.ask_together(FileRequest::move_pointer, 0) * file.view.unit_bytes());
    file.view = FileView(start, unit, tile);
    file.pointer = file.ask_together(FileRequest::set_pointer, 0);
  });
}

TAKE_OVER(File_get_view, MPI_File handle, MPI_Offset* start, MPI_Datatype* unit, MPI_Datatype* tile,
          char* representation) {
  return with_file(handle, [&](const File& file) {
    *start = file.view.start;
    *unit = copy_of(file.view.unit);
    *tile = copy_of(file.view.tile);
    std::ranges::copy("native", representation);
  });
}

TAKE_OVER(File_set_size, MPI_File handle, MPI_Offset size) {
  return with_file(handle, [&](File& file) { file.ask_together(FileRequest::resize, size); });
}

TAKE_OVER(File_preallocate, MPI_File handle, MPI_Offset size) {
  return with_file(handle, [&](File& file) { file.ask_together(FileRequest::grow, size); });
}

TAKE_OVER(File_sync, MPI_File handle) {
  return with_file(handle, [&](File& file) { file.ask(FileRequest::sync); });
}

TAKE_OVER(File_get_size, MPI_File handle, MPI_Offset* size) {
  return with_file(handle, [&](File& file) { *size = file.ask(FileRequest::get_size); });
}

TAKE_OVER(File_seek, MPI_File handle, MPI_Offset offset, int whence) {
  return with_file(handle, [&](File& file) { file.pointer = sought(file, file.pointer, offset, whence); });
}

TAKE_OVER(File_seek_shared, MPI_File handle, MPI_Offset offset, int whence) {
  return with_file(handle, [&](File& file) {
    file.ask_together(FileRequest::set_pointer,
                      sought(file, file.ask_together(FileRequest::move_pointer, 0), offset, whence));
  });
}

TAKE_OVER(File_get_position, MPI_File handle, MPI_Offset* offset) {
  return with_file(handle, [&](const File& file) { *offset = file.pointer; });
}

TAKE_OVER(File_get_position_shared, MPI_File handle, MPI_Offset* offset) {
  return with_file(handle, [&](File& file) { *offset = file.ask(FileRequest::move_pointer, 0); });
}

TAKE_OVER(File_get_byte_offset, MPI_File handle, MPI_Offset offset, MPI_Offset* place) {
  return with_file(handle,
                   [&](const File& file) { *place = file.view.place_of(offset * file.view.unit_bytes()); });
}

TAKE_OVER(File_get_type_extent, MPI_File, MPI_Datatype type, MPI_Aint* extent) {
  MPI_Aint lower = 0;
  return REAL(Type_get_extent)(type, &lower, extent);
}
BIND(File_get_type_extent_c, call_File_get_type_extent)

TAKE_OVER(File_get_group, MPI_File handle, MPI_Group* group) {
  return with_file(handle, [&](const File& file) { *group = add_group(file.comm->members); });
}

TAKE_OVER(File_get_amode, MPI_File handle, int* mode) {
  return with_file(handle, [&](const File& file) { *mode = file.mode; });
}

// A long write goes in parts, between which another rank's may come.
TAKE_OVER(File_set_atomicity, MPI_File handle, int flag) {
  return with_file(handle, [&](const File& file) {
    if (flag != 0 && file.comm->size() > 1)
      stop_job(1, "asked MPI_File_set_atomicity for atomic mode, which --resilient does not support");
    find_file(handle)->is_atomic = flag != 0;
  });
}

TAKE_OVER(File_get_atomicity, MPI_File handle, int* flag) {
  return with_file(handle, [&](const File& file) { *flag = file.is_atomic; });
}

TAKE_OVER(File_set_info, MPI_File, MPI_Info) { return MPI_SUCCESS; }

TAKE_OVER(File_get_info, MPI_File, MPI_Info* info) { return REAL(Info_create)(info); }

// Only the real library could call a handler of the program's own, so an error then ends the job.
TAKE_OVER(File_set_errhandler, MPI_File handle, MPI_Errhandler handler) {
  handler_of(handle) = handler == MPI_ERRORS_RETURN ? handler : MPI_ERRORS_ARE_FATAL;
  return MPI_SUCCESS;
}

// By way of a communicator, so that the real library counts the reference.
TAKE_OVER(File_get_errhandler, MPI_File handle, MPI_Errhandler* handler) {
  MPI_Comm holder = MPI_COMM_NULL;
  REAL(Comm_split)(MPI_COMM_SELF, 0, 0, &holder);
  REAL(Comm_set_errhandler)(holder, handler_of(handle));
  REAL(Comm_get_errhandler)(holder, handler);
  return REAL(Comm_free)(&holder);
}

TAKE_OVER(File_call_errhandler, MPI_File handle, int code) {
  guarded_file(handle, [&] { throw Mistake{code, "the program reported error " + std::to_string(code)}; });
  return MPI_SUCCESS;
}

TAKE_OVER_AS(MPI_Fint, File_c2f, MPI_File handle) {
  return find_file(handle) != nullptr ? static_cast<MPI_Fint>(converted<Word>(handle)) : 0;
}

TAKE_OVER_AS(MPI_File, File_f2c, MPI_Fint number) {
  return number == 0 ? MPI_FILE_NULL : converted<MPI_File>(static_cast<Word>(number));
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
