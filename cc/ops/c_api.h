// The part of TensorFlow's C API that the library uses, declared here so that it builds without
// TensorFlow. tests/test_library.py compiles this file after TensorFlow's own headers, with
// TFS_HAVE_TENSORFLOW_HEADERS defined, so a wrong signature fails there.
//
// Some facts of TensorFlow explain code that would otherwise look odd:
// - The layout of TF_TString changed in 2.21, so strings are touched only through functions.
// - Graphs run kernels with flush-to-zero, and eager mode does not, so denormals are converted as
//   integers.
// - A C shape function reads only type attributes, so Python sets the static shapes.
// - Loops take OUT_OF_RANGE for the end of the data, so the library never returns it.
// - TensorFlow exports a zlib of its own, so the system's is linked ahead of it.

#ifndef TFS_CC_OPS_C_API_H_
#define TFS_CC_OPS_C_API_H_

#include <cstddef>
#include <cstdint>

extern "C" {

#ifndef TFS_HAVE_TENSORFLOW_HEADERS
enum TF_Code : unsigned { TF_OK = 0 };
enum TF_DataType : unsigned { TF_INT32 = 3, TF_STRING = 7, TF_INT64 = 9, TF_BOOL = 10 };
using TF_Bool = unsigned char;
// The layout differs between versions, so only the TF_String functions may look inside.
struct TF_TString {
  alignas(8) char opaque[24];
};
struct TF_KernelBuilder;
struct TF_OpDefinitionBuilder;
struct TF_OpKernelConstruction;
struct TF_OpKernelContext;
struct TF_ShapeInferenceContext;
struct TF_Status;
struct TF_Tensor;
#endif

TF_Status* TF_NewStatus();
void TF_DeleteStatus(TF_Status* status);
void TF_SetStatus(TF_Status* status, TF_Code code, const char* message);
TF_Code TF_GetCode(const TF_Status* status);
const char* TF_Message(const TF_Status* status);

TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data,
                        size_t bytes, void (*deallocator)(void* data, size_t bytes, void* argument),
                        void* argument);
void TF_DeleteTensor(TF_Tensor* tensor);
TF_DataType TF_TensorType(const TF_Tensor* tensor);
int TF_NumDims(const TF_Tensor* tensor);
int64_t TF_Dim(const TF_Tensor* tensor, int index);
void* TF_TensorData(const TF_Tensor* tensor);

void TF_StringInit(TF_TString* string);
void TF_StringDealloc(TF_TString* string);
void TF_StringCopy(TF_TString* destination, const char* source, size_t size);
const char* TF_StringGetDataPointer(const TF_TString* string);
size_t TF_StringGetSize(const TF_TString* string);

TF_OpDefinitionBuilder* TF_NewOpDefinitionBuilder(const char* op_name);
void TF_OpDefinitionBuilderAddAttr(TF_OpDefinitionBuilder* builder, const char* spec);
void TF_OpDefinitionBuilderAddInput(TF_OpDefinitionBuilder* builder, const char* spec);
void TF_OpDefinitionBuilderAddOutput(TF_OpDefinitionBuilder* builder, const char* spec);
void TF_OpDefinitionBuilderSetIsStateful(TF_OpDefinitionBuilder* builder, bool is_stateful);
void TF_OpDefinitionBuilderSetShapeInferenceFunction(TF_OpDefinitionBuilder* builder,
                                                     void (*infer)(TF_ShapeInferenceContext*,
                                                                   TF_Status*));
void TF_RegisterOpDefinition(TF_OpDefinitionBuilder* builder, TF_Status* status);
void TF_ShapeInferenceContextSetUnknownShape(TF_ShapeInferenceContext* context, TF_Status* status);

TF_KernelBuilder* TF_NewKernelBuilder(const char* op_name, const char* device_name,
                                      void* (*create)(TF_OpKernelConstruction*),
                                      void (*compute)(void*, TF_OpKernelContext*),
                                      void (*destroy)(void*));
void TF_RegisterKernelBuilder(const char* kernel_name, TF_KernelBuilder* builder,
                              TF_Status* status);

void TF_OpKernelConstruction_Failure(TF_OpKernelConstruction* context, TF_Status* status);
void TF_OpKernelConstruction_GetAttrSize(TF_OpKernelConstruction* context, const char* name,
                                         int32_t* list_size, int32_t* total_size,
                                         TF_Status* status);
void TF_OpKernelConstruction_GetAttrBool(TF_OpKernelConstruction* context, const char* name,
                                         TF_Bool* value, TF_Status* status);
void TF_OpKernelConstruction_GetAttrInt64(TF_OpKernelConstruction* context, const char* name,
                                          int64_t* value, TF_Status* status);
void TF_OpKernelConstruction_GetAttrString(TF_OpKernelConstruction* context, const char* name,
                                           char* value, size_t max_length, TF_Status* status);
void TF_OpKernelConstruction_GetAttrInt64List(TF_OpKernelConstruction* context, const char* name,
                                              int64_t* values, int max_values, TF_Status* status);
void TF_OpKernelConstruction_GetAttrTypeList(TF_OpKernelConstruction* context, const char* name,
                                             TF_DataType* values, int max_values,
                                             TF_Status* status);
void TF_OpKernelConstruction_GetAttrStringList(TF_OpKernelConstruction* context, const char* name,
                                               char** values, size_t* lengths, int max_values,
                                               void* storage, size_t storage_size,
                                               TF_Status* status);

void TF_OpKernelContext_Failure(TF_OpKernelContext* context, TF_Status* status);
void TF_GetInput(TF_OpKernelContext* context, int index, TF_Tensor** tensor, TF_Status* status);
void TF_SetOutput(TF_OpKernelContext* context, int index, const TF_Tensor* tensor,
                  TF_Status* status);
TF_Tensor* TF_AllocateOutput(TF_OpKernelContext* context, int index, TF_DataType type,
                             const int64_t* dims, int num_dims, size_t bytes, TF_Status* status);

}  // extern "C"

#endif  // TFS_CC_OPS_C_API_H_
