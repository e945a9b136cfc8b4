/* OpenVINO's CPU plugin under the name GPU. It compiles nothing, but lets the provider be asked what it claims. */
#include <dlfcn.h>
#include <stddef.h>

#define SET_DEVICE_NAME "_ZN2ov7IPlugin15set_device_nameERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

struct string { /* libstdc++'s */
    const char *data;
    size_t size;
    char small[16];
};

void create_plugin_engine(void **plugin) {
    void *cpu = dlopen("libopenvino_intel_cpu_plugin.so", RTLD_NOW);
    struct string name = {"GPU", 3};
    ((void (*)(void **))dlsym(cpu, "create_plugin_engine"))(plugin);
    ((void (*)(void *, struct string *))dlsym(cpu, SET_DEVICE_NAME))(*plugin, &name);
}
