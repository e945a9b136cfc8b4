/* Preloaded into Wine's process, so that vkd3d_bridge.c, a Windows DLL, can look up functions of Linux's libvkd3d. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include "vkd3d_lookup.h"

static void *find(const char *name)
{
    void *library = dlopen("libvkd3d.so.1", RTLD_NOW), *symbol = library ? dlsym(library, name) : NULL;
    if (!symbol) { fprintf(stderr, "vkd3d: %s\n", dlerror()); _Exit(1); }
    return symbol;
}

__attribute__((constructor)) static void publish(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(LOOKUP_PAGE, sizeof(void *), PROT_READ | PROT_WRITE, flags, -1, 0) != LOOKUP_PAGE) { perror("vkd3d"); _Exit(1); }
    *LOOKUP_PAGE = find;
}
