// The schemas of built-in types, to embed in a resource's own.
export {};
