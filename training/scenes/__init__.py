"""Endless training images, composed from cut-outs, backgrounds and procedural shapes."""
