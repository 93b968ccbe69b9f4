// Decodes records into NumPy arrays. That takes up to three steps, because the size of some arrays
// is known only after decoding, and because str and bytes can be made only with the GIL. The first
// and the last step run on a crew's threads, or else on the caller's.

#include <unistd.h>

#include <chrono>
#include <optional>

#include "cc/base/crew.h"
#include "cc/base/stream_copy.h"
#include "cc/capi/exports.h"
#include "cc/capi/text_check.h"
#include "cc/example/decoder.h"
#include "cc/read/pass.h"
#include "cc/registry/registry.h"

namespace tfs {
namespace {

// Longer strings are copied into their objects later, without the GIL.
constexpr size_t kMaxBytesWithGil = 512;
// Python hears a Ctrl-C only between calls.
constexpr std::chrono::milliseconds kLongestWait(50);

// Python's share in something that threads may be using too.
template <typename T>
struct Exported {
  std::shared_ptr<T> shared;
  const pid_t process = getpid();
};

// In a forked child, a thread that is gone may have left it half changed, or locked.
template <typename T>
void DeleteUnlessForked(T* exported) {
  if (exported != nullptr && exported->process == getpid()) delete exported;
}

struct Decoding {
  std::unique_ptr<Decoder> decoder;
  std::shared_ptr<Pass> pass;  // It outlives `held`.
  HeldWindows held;
  std::vector<std::optional<TextCheck>> texts;  // For each column, if it is text.
};

template <typename Work>
Status UnlessStopped(Crew* crew, Work&& work) {
  return crew == nullptr ? work() : crew->UnlessStopped(work);
}

// A decoder writes into Python's arrays, which are gone once its crew has stopped.
class StoppableSink : public RecordSink {
 public:
  StoppableSink(Decoding& decoding, Crew* crew) : decoding_(decoding), crew_(crew) {}

  Status Add(const std::string_view* records, size_t count, size_t* refused) override {
    return UnlessStopped(crew_, [&] {
      TFS_RETURN_IF_ERROR(decoding_.decoder->Add(records, count, refused));
      for (std::optional<TextCheck>& text : decoding_.texts) {
        if (text) TFS_RETURN_IF_ERROR(text->AddRows(count, refused));
      }
      return Status();
    });
  }
  bool keeps_views() const override { return decoding_.decoder->keeps_views(); }

 private:
  Decoding& decoding_;
  Crew* const crew_;
};

}  // namespace

struct ExportedPass : Exported<Pass> {};
struct ExportedLengths : Exported<const std::vector<int32_t>> {};
struct ExportedCrew : Exported<Crew> {};

struct ExportedDecoder : Exported<Decoding> {
  // Runs `step(decoding, crew)` at once if there is no crew.
  template <typename Step>
  Status Run(const ExportedCrew* exported_crew, bool is_urgent, Step step) {
    if (exported_crew == nullptr) return step(*shared, nullptr);
    Crew* const crew = exported_crew->shared.get();
    running = crew->Run([step, crew, kept = shared] { return step(*kept, crew); }, is_urgent);
    return {};
  }

  std::shared_future<Status> running;
};

struct ExportedRequest {
  ExportedFeature feature;
  int64_t size;
  int64_t optional;
  const int64_t* packing;
  int64_t packing_size;
  int64_t is_text;
};

// The library does not link to Python, so it is told how Python's strings are made and laid out.
struct PythonStrings {
  char* (*new_bytes)(const char* content, size_t size);         // PyBytes_FromStringAndSize
  char* (*new_str)(const char* utf8, size_t size);              // PyUnicode_FromStringAndSize
  char* (*new_blank_str)(size_t characters, uint32_t largest);  // PyUnicode_New
  void (*release)(char* object);                                // Py_DecRef
  // How far into each kind of object its content starts.
  int64_t bytes_header;
  int64_t ascii_header;
  int64_t str_header;
};

// The arrays for one column. Those that it does not have are null.
struct ExportedArrays {
  char* values;
  char* row_offsets;
  char* step_offsets;
  char* present;
};

struct ExportedCounts {
  int64_t values;
  int64_t step_offsets;
};

// Keeps a copy of the length of each row, for all the passes that group by it.
TFS_EXPORT void tfs_lengths_create(const int32_t* lengths, int64_t count, ExportedLengths** out,
                                   ExportedStatus* status) {
  Report(status, [&] {
    *out = new ExportedLengths{{std::make_shared<std::vector<int32_t>>(lengths, lengths + count)}};
    return Status();
  });
}

TFS_EXPORT void tfs_lengths_delete(ExportedLengths* lengths) { DeleteUnlessForked(lengths); }

// `steps` has the members of Steps, in their order. `lengths` may be null.
TFS_EXPORT void tfs_pass_create(int64_t handle, int64_t shuffle, uint64_t seed, uint64_t epoch,
                                int64_t part, int64_t num_parts, const int64_t* steps,
                                const ExportedLengths* lengths, int64_t reads_ahead,
                                ExportedPass** out, ExportedStatus* status) {
  Report(status, [&] {
    std::shared_ptr<const Records> set;
    TFS_RETURN_IF_ERROR(FindRecords(handle, &set));
    OrderOptions options = {shuffle != 0, seed, epoch, part, num_parts};
    options.steps = {steps[0], steps[1], steps[2], steps[3], steps[4]};
    if (lengths != nullptr) options.lengths = lengths->shared;
    *out = new ExportedPass{{std::make_shared<Pass>(std::move(set), options, reads_ahead != 0)}};
    return Status();
  });
}

TFS_EXPORT void tfs_pass_delete(ExportedPass* pass) { DeleteUnlessForked(pass); }

TFS_EXPORT uint64_t tfs_pass_signature(const ExportedPass* pass) {
  return pass->shared->order().signature();
}

// Gives the position in the epoch of each of `count` turns, which is at least 1.
TFS_EXPORT void tfs_pass_positions(const ExportedPass* pass, int64_t first, int64_t count,
                                   int64_t* out, ExportedStatus* status) {
  Report(status, [&] {
    const Turns& turns = pass->shared->order().turns();
    turns.ForEach({turns.PositionAt(first), turns.PositionAt(first + count - 1) + 1},
                  [&](int64_t position) { *out++ = position; });
    return Status();
  });
}

TFS_EXPORT void tfs_pass_fitting(const ExportedPass* pass, int64_t first, int64_t end,
                                 int64_t bytes, int64_t* count, ExportedStatus* status) {
  Report(status, [&] {
    *count = pass->shared->CountFitting({first, end}, bytes);
    return Status();
  });
}

TFS_EXPORT void tfs_pass_row(const ExportedPass* pass, int64_t turn, int64_t* row,
                             ExportedStatus* status) {
  Report(status, [&] {
    *row = pass->shared->order().RowAt(turn);
    return Status();
  });
}

TFS_EXPORT void tfs_crew_create(int64_t num_threads, ExportedCrew** out, ExportedStatus* status) {
  Report(status, [&] {
    *out = new ExportedCrew{{std::make_shared<Crew>(num_threads)}};
    return Status();
  });
}

TFS_EXPORT void tfs_crew_stop(ExportedCrew* crew) {
  if (crew != nullptr && crew->process == getpid()) crew->shared->Stop();
}

TFS_EXPORT void tfs_crew_delete(ExportedCrew* crew) {
  tfs_crew_stop(crew);
  DeleteUnlessForked(crew);
}

TFS_EXPORT void tfs_decoder_create(const ExportedRequest* from, int64_t count,
                                   ExportedDecoder** out, ExportedStatus* status) {
  Report(status, [&] {
    std::vector<Request> requests;
    for (const ExportedRequest* each = from; each != from + count; ++each) {
      requests.push_back({each->feature.ToFeature(), each->size, each->optional != 0});
      const int64_t* numbers = each->packing;
      if (!requests.back().packing.Take(numbers, numbers + each->packing_size)) {
        return InvalidArgument("a column's packing is not valid");
      }
    }
    auto exported = std::make_unique<ExportedDecoder>();
    exported->shared = std::make_shared<Decoding>();
    TFS_RETURN_IF_ERROR(Decoder::Create(requests, &exported->shared->decoder));
    for (const ColumnBuilder& column : exported->shared->decoder->columns()) {
      std::optional<TextCheck>& text = exported->shared->texts.emplace_back();
      if (from++->is_text != 0 && column.codec().is_string()) text.emplace(column);
    }
    *out = exported.release();
    return Status();
  });
}

// Gives the DataType and the rank of a TensorProto.
TFS_EXPORT void tfs_tensor_describe(const char* message, int64_t size, int64_t* type, int64_t* rank,
                                    ExportedStatus* status) {
  Report(status, [&] {
    TensorProto tensor;
    TFS_RETURN_IF_ERROR(tensor.Parse({message, static_cast<size_t>(size)}));
    *type = static_cast<int64_t>(tensor.type());
    *rank = tensor.dims().size();
    return Status();
  });
}

TFS_EXPORT void tfs_decoder_delete(ExportedDecoder* decoder) { DeleteUnlessForked(decoder); }

// Decodes `count` records: the given `rows` of the set or, if that is null, the pass's turns from
// `first` on. The direct columns go into `direct`. With a crew, `rows` must be null.
TFS_EXPORT void tfs_decode(ExportedDecoder* exported, const ExportedCrew* crew,
                           const ExportedPass* pass, const int64_t* rows, int64_t first,
                           int64_t count, char* const* direct, ExportedCounts* counts,
                           ExportedStatus* status) {
  const auto decode = [=](Decoding& decoding, Crew* its_crew) {
    StoppableSink sink(decoding, its_crew);
    TFS_RETURN_IF_ERROR(rows ? decoding.pass->ReadRows(rows, count, sink, &decoding.held)
                             : decoding.pass->Read({first, first + count}, sink, &decoding.held));
    return UnlessStopped(its_crew, [&] {
      ExportedCounts* next = counts;
      for (const ColumnBuilder& column : decoding.decoder->columns()) {
        *next++ = {column.num_values(), static_cast<int64_t>(column.step_offsets().size())};
      }
      return Status();
    });
  };
  Report(status, [&] {
    Decoding& decoding = *exported->shared;
    decoding.held.clear();
    decoding.pass = pass->shared;
    decoding.decoder->Start(count, direct);
    for (std::optional<TextCheck>& text : decoding.texts) {
      if (text) text->Start();
    }
    return exported->Run(crew, false, decode);
  });
}

// Waits a short while for the step that a crew was given. If that has ended, it gives its status.
TFS_EXPORT void tfs_decoder_wait(ExportedDecoder* exported, int64_t* has_ended,
                                 ExportedStatus* status) {
  Report(status, [&] {
    *has_ended = exported->running.wait_for(kLongestWait) == std::future_status::ready;
    return *has_ended ? exported->running.get() : Status();
  });
}

// Puts a str or a bytes object in each entry of the arrays for strings. The GIL must be held.
// Returns how many bytes of values are left for tfs_decoder_finish to copy.
TFS_EXPORT int64_t tfs_decoder_make_strings(const ExportedDecoder* exported,
                                            const ExportedArrays* arrays,
                                            const PythonStrings* python) {
  int64_t left = 0;
  auto next_text = exported->shared->texts.begin();
  for (const ColumnBuilder& column : exported->shared->decoder->columns()) {
    char** const objects = reinterpret_cast<char**>(arrays++->values);
    const std::optional<TextCheck>& text = *next_text++;
    if (!column.codec().is_string()) {
      if (!column.request().is_direct()) left += column.num_values() * column.codec().value_width();
      continue;
    }
    for (int64_t i = 0; i < column.num_values(); ++i) {
      const auto string = Load<std::string_view>(column.values(), i);
      char* made;
      if (string.size() <= kMaxBytesWithGil) {
        made = (text ? python->new_str : python->new_bytes)(string.data(), string.size());
      } else {
        made = text ? python->new_blank_str(text->size_of(i).characters, text->size_of(i).largest)
                    : python->new_bytes(nullptr, string.size());
        left += string.size();
      }
      // Python has set MemoryError, which ctypes raises.
      if (made == nullptr) return 0;
      python->release(std::exchange(objects[i], made));
    }
  }
  return left;
}

static void FillLongStrings(const ColumnBuilder& column, const std::optional<TextCheck>& text,
                            const char* objects, const PythonStrings& python) {
  for (int64_t i = 0; i < column.num_values(); ++i) {
    const auto string = Load<std::string_view>(column.values(), i);
    if (string.size() <= kMaxBytesWithGil) continue;
    char* const object = Load<char*>(objects, i);
    if (text && text->size_of(i).characters != string.size()) {
      DecodeUtf8(string, text->size_of(i), object + python.str_header);
    } else {
      StreamCopy(string, object + (text ? python.ascii_header : python.bytes_header));
    }
  }
}

static void CopyOut(const Decoding& decoding, const ExportedArrays* arrays,
                    const PythonStrings& python) {
  auto text = decoding.texts.begin();
  for (const ColumnBuilder& column : decoding.decoder->columns()) {
    const ExportedArrays& out = *arrays++;
    const int64_t count = column.num_values();
    if (const std::optional<TextCheck>& own_text = *text++; column.codec().is_string()) {
      FillLongStrings(column, own_text, out.values, python);
    } else if (!column.request().is_direct()) {
      Copy({column.values(), static_cast<size_t>(count * column.codec().value_width())},
           out.values);
    }
    Copy(BytesOf(column.row_offsets()), out.row_offsets);
    Copy(BytesOf(column.step_offsets()), out.step_offsets);
    Copy(BytesOf(column.present()), out.present);
  }
}

// Fills the rest of the arrays.
TFS_EXPORT void tfs_decoder_finish(ExportedDecoder* exported, const ExportedCrew* crew,
                                   const ExportedArrays* arrays, const PythonStrings* python,
                                   ExportedStatus* status) {
  const auto finish = [arrays, strings = *python](Decoding& decoding, Crew* its_crew) {
    return UnlessStopped(its_crew, [&] {
      CopyOut(decoding, arrays, strings);
      decoding.held.clear();
      decoding.pass.reset();
      return Status();
    });
  };
  Report(status, [&] { return exported->Run(crew, true, finish); });
}

}  // namespace tfs
