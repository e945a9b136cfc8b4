/* A plugin provider with no devices, which tells later plugins that Intel made the processor.
 *
 * OpenVINO's plugin offers its CPU device on Intel's processors only, though the device runs on any x86-64.
 * It asks through ONNX Runtime's public C API, a table of functions that only ever grows.
 */
#include <stdint.h>
#include <stdlib.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

enum { API_VERSION = 24, GET_TYPE = 307, GET_VENDOR_ID = 308 }; /* in OrtApi */
enum { CPU = 0, INTEL = 0x8086 };

typedef uint32_t (*Getter)(const void *device);
static Getter *api, real_vendor_id;

static uint32_t vendor_id(const void *device)
{
    return api[GET_TYPE](device) == CPU ? INTEL : real_vendor_id(device);
}

static void make_writable(void *address)
{
#ifdef _WIN32
    DWORD before;
    if (!VirtualProtect(address, sizeof address, PAGE_READWRITE, &before)) abort();
#else
    uintptr_t page = sysconf(_SC_PAGESIZE);
    if (mprotect((void *)((uintptr_t)address & -page), page, PROT_READ | PROT_WRITE)) abort();
#endif
}

void *CreateEpFactories(const char *name, Getter *(**base)(uint32_t), void *logger, void **factories, size_t room,
                        size_t *count)
{
    *count = 0;
    if (real_vendor_id) return NULL; /* ONNX Runtime asks twice */
    api = base[0](API_VERSION);
    real_vendor_id = api[GET_VENDOR_ID];
    make_writable(&api[GET_VENDOR_ID]);
    api[GET_VENDOR_ID] = vendor_id;
    return NULL;
}

void *ReleaseEpFactory(void *factory) { return NULL; }
