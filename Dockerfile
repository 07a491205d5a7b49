# For linux/amd64 only, since antimony has no wheel for Linux on Arm.
FROM python:3.11-slim
# libsbml's wheel links to it. Python brings its own copy, so the slim image has none.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -r /var/lib/apt/lists
COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements.lock /source \
    && useradd --create-home --uid 1000 heterocell \
    && install --directory --owner heterocell /home/heterocell/.cache
USER 1000
WORKDIR /home/heterocell
# The code serves processors of the builder's type. Any other compiles its own as it starts.
RUN heterocell compile
EXPOSE 8000
CMD ["heterocell", "serve", "--host", "0.0.0.0"]
