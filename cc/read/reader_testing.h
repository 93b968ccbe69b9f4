#ifndef TFS_CC_READ_READER_TESTING_H_
#define TFS_CC_READ_READER_TESTING_H_

#include <cerrno>
#include <cstdlib>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "cc/read/pass.h"
#include "cc/read/record_set.h"
#include "cc/write/writer.h"

namespace tfs {

// Records that all differ, of `size` bytes on average.
inline std::vector<std::string> NumberedRecords(size_t count, size_t size) {
  std::mt19937 random(1);
  std::vector<std::string> records;
  for (size_t i = 0; i < count; ++i) {
    records.push_back(std::to_string(i) + std::string(random() % (2 * size), 'a' + random() % 9));
  }
  return records;
}

// Files in memory, and what a manifest would say of them. Readers see later changes to the files.
struct Output {
  class Writable : public File {
   public:
    explicit Writable(std::string& content) : content_(content) {}
    Status Append(std::string_view bytes) override {
      content_ += bytes;
      return {};
    }
    Status Close() override { return {}; }

   private:
    std::string& content_;
  };

  // A background thread may still be loading an index when a test's files end.
  struct Life {
    struct State {
      std::mutex mutex;
      bool has_ended = false;
    };

    Life() = default;
    Life(const Life&) {}
    Life& operator=(const Life&) { return *this; }
    ~Life() {
      const std::lock_guard lock(state->mutex);
      state->has_ended = true;
    }

    const std::shared_ptr<State> state = std::make_shared<State>();
  };

  class Readable : public ReadableFile {
   public:
    Readable(const Output& output, std::shared_ptr<Life::State> life, std::string path)
        : output_(output), life_(std::move(life)), path_(std::move(path)) {}
    Status Read(uint64_t offset, size_t size, char* out, size_t* count) const override {
      const std::lock_guard lock(life_->mutex);
      if (life_->has_ended) return FileError(path_, ENOENT);
      const auto file = output_.files.find(path_);
      if (file == output_.files.end()) return FileError(path_, ENOENT);
      const std::string_view content = file->second;
      *count = Copy(content.substr(std::min(offset, content.size()), size), out) - out;
      return {};
    }

   private:
    const Output& output_;
    const std::shared_ptr<Life::State> life_;
    const std::string path_;
  };

  Output() = default;
  // With `dealt_to` at 0, the shards are cut by size.
  Output(const std::vector<std::string>& records, Compression compression, int64_t dealt_to = 0,
         uint64_t shard_bytes = UINT64_MAX) {
    const auto open = [this](const std::string& path, std::unique_ptr<File>* file) {
      *file = std::make_unique<Writable>(files[path]);
      return Status();
    };
    RecordWriter writer({"", open, dealt_to, shard_bytes, compression, 1});
    if (!writer.Append(StringSource({records.begin(), records.end()})).ok()) std::abort();
    if (!writer.Close().ok()) std::abort();
    const std::vector<ShardSummary> written = writer.shards();
    for (const ShardSummary& shard : written) {
      const size_t number = shards.size();
      shards.push_back({Concat(number, ".shard"), compression, shard.records, shard.bytes,
                        shard.crc32c, writer.framed_bytes() / written.size(), 0,
                        Concat(number, ".seek"), shard.seek_index});
    }
    shards[0].dealt_to = dealt_to;
  }

  ReadableOpener Opener() const {
    return [this, state = life.state](const std::string& path) {
      return std::make_unique<Readable>(*this, state, path);
    };
  }

  std::shared_ptr<const RecordSet> Open() const {
    std::shared_ptr<const RecordSet> set;
    if (!RecordSet::Open(shards, Opener(), {}, &set).ok()) std::abort();
    return set;
  }

  std::map<std::string, std::string> files;
  std::vector<ShardDescription> shards;
  Life life;  // It comes last, and so ends first.
};

struct CopyingSink : RecordSink {
  Status Add(const std::string_view* added, size_t count, size_t*) override {
    for (size_t i = 0; i < count; ++i) {
      // The sanitizers see it if the slack is not there.
      static_cast<void>(*static_cast<const volatile char*>(added[i].end() + kReadSlack - 1));
      records.emplace_back(added[i]);
    }
    return {};
  }
  bool keeps_views() const override { return false; }

  std::vector<std::string> records;
};

}  // namespace tfs

#endif  // TFS_CC_READ_READER_TESTING_H_
