// A stand-in for libcuda.so.1, for tests only: one GPU, whose memory is the heap and whose kernels warps.cpp runs.
// Like a real stream, this one does nothing until it is waited for, so memory reused too early gives wrong results.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "emulator.h"

struct CUctx_st {};
struct CUmod_st {
  std::string cubin;
};
struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  unsigned flags;
  CUgraph capturing = nullptr;
};
struct CUevent_st {
  int pending = 0;
  std::chrono::steady_clock::time_point reached;
};

namespace {

CUctx_st primary_context;
int captures;  // in progress
thread_local std::vector<CUcontext> context_stack;
std::mutex driver_lock;
std::vector<std::function<void()>> queued;
std::map<const char*, size_t> pinned;
std::map<CUdeviceptr, size_t> allocated;
std::map<std::string, long> counts;

std::map<std::string, Kernel>& kernels() {
  static std::map<std::string, Kernel> registered;
  return registered;
}

long setting(const char* name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

void drain() {
  if (captures) fault("a wait or a free during capture");
  for (auto& work : queued) work();
  queued.clear();
}

CUresult enqueue(CUstream stream, const char* counter, std::function<void()> work) {
  if (!stream) fault("work on the default stream");
  if (stream->capturing) return stream->capturing->nodes.push_back(std::move(work)), CUDA_SUCCESS;
  ++counts[counter], queued.push_back(std::move(work));
  return CUDA_SUCCESS;
}

template <class Address>
bool holds(const std::map<Address, size_t>& blocks, Address first, size_t bytes) {
  auto block = blocks.upper_bound(first);
  return block != blocks.begin() && (--block, first + bytes <= block->first + block->second);
}

void require_pinned(const void* host, size_t bytes) {
  if (!holds(pinned, (const char*)host, bytes)) fault("an asynchronous copy with pageable memory");
}

// The kernel that copies is the only one that reaches the host's memory.
void check_copy(const char* arguments) {
  struct {
    CUdeviceptr target, source;
    size_t bytes;
  } copy;
  memcpy(&copy, arguments, sizeof copy);
  for (auto [address, counter] : {std::pair{copy.source, "copies in"}, {copy.target, "copies out"}})
    if (address && !holds(allocated, address, copy.bytes))
      require_pinned((const void*)address, copy.bytes), ++counts[counter];
}

template <class Work>
CUresult with_context(Work work) {
  std::lock_guard<std::mutex> lock(driver_lock);
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (counts["launches"] > setting("EMULATED_LAUNCHES", 1L << 60)) return CUDA_ERROR_ILLEGAL_ADDRESS;  // and stays so
  return counts["context references"] ? work() : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace

#define IN_CONTEXT(...) return with_context([&]() -> CUresult { __VA_ARGS__; return CUDA_SUCCESS; })
#define ANYWHERE(...) std::lock_guard<std::mutex> lock(driver_lock); __VA_ARGS__; return CUDA_SUCCESS

bool register_kernel(const Kernel& kernel) { return kernels()[kernel.name] = kernel, true; }
extern "C" long emulator_count(const char* counter) { return counts[counter]; }
// For work that another library would queue on the stream.
extern "C" void emulator_enqueue(CUstream stream, void (*work)()) { enqueue(stream, "launches", work); }

// cuda-bindings finds every function through this one, by its name without the version.
CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(self, name);
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) { return setting("EMULATED_GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int* version) { ANYWHERE(*version = CUDA_VERSION); }
CUresult cuGetErrorString(CUresult error, const char** text) {
  static thread_local std::string held;
  return *text = (held = "error " + std::to_string(error)).c_str(), CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) { ANYWHERE(*count = 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { ANYWHERE(*device = ordinal); }
CUresult cuDeviceGetName(char* name, int length, CUdevice) { ANYWHERE(strncpy(name, "Emulated GPU", length)); }
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) { ANYWHERE(*major = 8, *minor = 7); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  ANYWHERE(*context = &primary_context, ++counts["context references"]);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { ANYWHERE(--counts["context references"]); }
CUresult cuCtxDetach(CUcontext) { fault("cuCtxDetach on the primary context"); }
CUresult cuCtxPushCurrent(CUcontext context) { ANYWHERE(context_stack.push_back(context)); }
CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  return *context = context_stack.back(), context_stack.pop_back(), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  IN_CONTEXT(
      if (captures) fault("an allocation during capture");
      if (!bytes) return CUDA_ERROR_INVALID_VALUE;
      if (counts["bytes held"] + (long)bytes > setting("EMULATED_BYTES", 8L << 30)) return CUDA_ERROR_OUT_OF_MEMORY;
      if (posix_memalign((void**)address, 256, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
      memset((void*)*address, 0xfe, bytes);  // far out of range as an index and as a float
      allocated[*address] = bytes, counts["bytes held"] += bytes, ++counts["allocations"]);
}
CUresult cuMemFree(CUdeviceptr address) {
  IN_CONTEXT(drain(), counts["bytes held"] -= allocated.at(address), allocated.erase(address), free((void*)address));
}
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  IN_CONTEXT(*address = malloc(bytes), pinned[(char*)*address] = bytes, counts["bytes held"] += bytes,
             ++counts["allocations"]);
}
CUresult cuMemFreeHost(void* address) {
  IN_CONTEXT(drain(), counts["bytes held"] -= pinned.at((char*)address), pinned.erase((char*)address), free(address));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
  IN_CONTEXT(require_pinned(source, bytes), counts["bytes uploaded"] += bytes,
             enqueue(stream, "uploads", [=] { memcpy((void*)target, source, bytes); }));
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) { IN_CONTEXT(*stream = new CUstream_st{flags}, ++counts["streams"]); }
CUresult cuStreamDestroy(CUstream stream) { IN_CONTEXT(drain(), delete stream); }
CUresult cuStreamSynchronize(CUstream) { IN_CONTEXT(drain(), ++counts["waits"]); }

// As if another thread, such as a camera's, were always using the default stream.
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  if (!(stream->flags & CU_STREAM_NON_BLOCKING)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  IN_CONTEXT(if (stream->capturing) return CUDA_ERROR_ILLEGAL_STATE; stream->capturing = new CUgraph_st, ++captures, ++counts["captures"]);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  IN_CONTEXT(if (!stream->capturing) return CUDA_ERROR_ILLEGAL_STATE;
             *graph = stream->capturing, stream->capturing = nullptr, --captures;
             if (!setting("EMULATED_GRAPHS", 1)) return delete *graph, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  IN_CONTEXT(*executable = new CUgraphExec_st{*graph}, ++counts["graphs held"], ++counts["allocations"]);
}
CUresult cuGraphDestroy(CUgraph graph) { IN_CONTEXT(delete graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { IN_CONTEXT(delete executable, --counts["graphs held"]); }
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  IN_CONTEXT(enqueue(stream, "graphs", [nodes = executable->nodes] {
    for (auto& node : nodes) node();
  }));
}

CUresult cuEventCreate(CUevent* event, unsigned) { IN_CONTEXT(*event = new CUevent_st, ++counts["allocations"]); }
CUresult cuEventDestroy(CUevent event) { IN_CONTEXT(drain(), delete event); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  IN_CONTEXT(++event->pending,
             enqueue(stream, "markers", [=] { --event->pending, event->reached = std::chrono::steady_clock::now(); }));
}
CUresult cuEventElapsedTime(float* elapsed_ms, CUevent start, CUevent end) {
  IN_CONTEXT(if (start->pending || end->pending) return CUDA_ERROR_NOT_READY;
             *elapsed_ms = std::chrono::duration<float, std::milli>(end->reached - start->reached).count());
}

// The cubin is nvcc's real one. Its code is not run, but it must hold each kernel that is asked for.
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void** values) {
  *(char*)values[0] = *(char*)values[2] = 0, values[1] = values[3] = nullptr;  // pycuda's two logs, and their lengths
  auto elf = (const Elf64_Ehdr*)image;
  IN_CONTEXT(if (strncmp((const char*)image, ELFMAG, SELFMAG) || elf->e_machine != EM_CUDA) return CUDA_ERROR_INVALID_IMAGE;
             *module = new CUmod_st{std::string((const char*)image, elf->e_shoff)});
}
CUresult cuModuleUnload(CUmodule module) { IN_CONTEXT(delete module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  IN_CONTEXT(if (module->cubin.find(std::string(".text.") + name + '\0') == std::string::npos) return CUDA_ERROR_NOT_FOUND;
             *function = (CUfunction)&kernels().at(name));
}
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { IN_CONTEXT(); }

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned, CUstream stream, void**, void** extra) {
  auto kernel = (const Kernel*)function;
  auto arguments = *(const char**)extra[1];
  if (*(size_t*)extra[3] != sizeof arguments) fault("a kernel takes the address of its arguments");
  if (blocks_y * blocks_z * threads_y * threads_z != 1) fault("only one-dimensional launches are emulated");
  if (kernel->packed_bytes != kernel->parameter_bytes)
    fault("%s takes %zu bytes of arguments, not %zu", kernel->name, kernel->parameter_bytes, kernel->packed_bytes);
  IN_CONTEXT(if (!blocks || !threads) return CUDA_ERROR_INVALID_VALUE;
             enqueue(stream, "launches", [=] {
               if (!strcmp(kernel->name, "copy_packed")) check_copy(arguments);
               ++counts["steps"], run_grid(*kernel, arguments, blocks, threads);
             }));
}
