// A load of data that is read only once. The hint to the cache changes no result.
template <class T> T __ldcs(const T* address) { return *address; }
