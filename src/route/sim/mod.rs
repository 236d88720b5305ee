//! A seeded simulation of the routers.
