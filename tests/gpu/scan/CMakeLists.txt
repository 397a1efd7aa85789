unspool_primitive_test(scan PARTS scan select SOURCES scan_test.cu)
