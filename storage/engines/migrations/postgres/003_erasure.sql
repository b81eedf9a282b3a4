-- Nothing read these copies. A repair now keeps a copy of the whole file.
DROP TABLE damaged_records;
