// Admission for any kind.
export {};
