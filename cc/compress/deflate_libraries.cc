#include "cc/compress/deflate_libraries.h"

#include <zlib.h>

namespace tfs {
namespace {

template <uLong (*checksum)(uLong, const Bytef*, uInt)>
uint32_t Narrowed(uint32_t check, const uint8_t* bytes, uint32_t size) {
  return checksum(check, bytes, size);
}

}  // namespace

DeflateLibraries& TheDeflateLibraries() {
  static DeflateLibraries libraries = {
      {ZLIB_VERSION, sizeof(z_stream), deflateInit2_, deflateSetDictionary, deflate, deflateEnd,
       inflateInit2_, inflateGetDictionary, inflateSetDictionary, inflateMark, inflatePrime,
       inflateReset2, inflate, inflateEnd, Narrowed<crc32>, Narrowed<adler32>},
      {}};
  return libraries;
}

}  // namespace tfs
