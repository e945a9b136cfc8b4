/* The one function of this Windows library that Rust programs import. Wine 8 lacks it, and Typer needs pydantic. */
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T size) { return RtlGenRandom(data, size); }
