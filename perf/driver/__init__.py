"""The benchmark's driver: it starts contestants, loads them in turns and writes down the figures."""
