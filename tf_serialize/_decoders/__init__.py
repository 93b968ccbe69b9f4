"""Turns the bytes of images and sounds into arrays. The codecs are other libraries'."""
