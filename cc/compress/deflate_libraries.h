// The libraries that deflate and inflate. zlib is always there. Python finds the faster ones in
// their wheels, checks their versions, and passes their functions in. The Python package
// refuses to work without them, so zlib serves only other hosts and the tests.

#ifndef TFS_CC_COMPRESS_DEFLATE_LIBRARIES_H_
#define TFS_CC_COMPRESS_DEFLATE_LIBRARIES_H_

#include <cstdint>

struct z_stream_s;

namespace tfs {

// zlib, or zlib-ng 2. The latter's stream is shorter, and has all that we touch in the same places.
struct Zlib {
  const char* version;
  int64_t stream_size;  // Both `init` functions refuse a version or a size that is not their own.
  int (*deflate_init)(z_stream_s*, int level, int method, int window_bits, int memory_level,
                      int strategy, const char* version, int stream_size);
  int (*deflate_set_dictionary)(z_stream_s*, const uint8_t* bytes, uint32_t size);
  int (*deflate)(z_stream_s*, int flush);
  int (*deflate_end)(z_stream_s*);
  int (*inflate_init)(z_stream_s*, int window_bits, const char* version, int stream_size);
  int (*inflate_get_dictionary)(z_stream_s*, uint8_t* bytes, uint32_t* size);
  int (*inflate_set_dictionary)(z_stream_s*, const uint8_t* bytes, uint32_t size);
  long (*inflate_mark)(z_stream_s*);
  int (*inflate_prime)(z_stream_s*, int bits, int value);
  int (*inflate_reset)(z_stream_s*, int window_bits);
  int (*inflate)(z_stream_s*, int flush);
  int (*inflate_end)(z_stream_s*);
  uint32_t (*crc32)(uint32_t check, const uint8_t* bytes, uint32_t size);
  uint32_t (*adler32)(uint32_t check, const uint8_t* bytes, uint32_t size);
};

// ISA-L 2.30 and later. Only the leading fields of its two states are declared.
struct Isal {
  // About three times what either state takes.
  static constexpr int kStateBytes = 256 << 10;

  struct DeflateState {
    const char* input;
    uint32_t input_size, input_total;
    char* output;
    uint32_t output_size, output_total;
    void* tables;
    uint32_t level, scratch_size;
    char* scratch;
    uint16_t is_last, flush;
    alignas(8) char rest[kStateBytes];
  };

  struct InflateState {
    char* output;
    uint32_t output_size, output_total;
    const char* input;
    uint64_t bits;
    uint32_t input_size;
    char rest[kStateBytes];
  };

  // All are null if it is absent.
  void (*deflate_init)(DeflateState*);
  int (*deflate_set_dictionary)(DeflateState*, const char* bytes, uint32_t size);
  int (*deflate)(DeflateState*);
  void (*inflate_init)(InflateState*);
  int (*inflate)(InflateState*);
};

struct DeflateLibraries {
  Zlib zlib;
  Isal isal;
};

// They may be changed only before their first use.
DeflateLibraries& TheDeflateLibraries();

}  // namespace tfs

#endif  // TFS_CC_COMPRESS_DEFLATE_LIBRARIES_H_
