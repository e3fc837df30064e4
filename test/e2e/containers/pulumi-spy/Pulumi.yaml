name: spy
runtime: python
