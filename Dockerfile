FROM python:3.11-slim
COPY . /source
RUN pip install --no-cache-dir --constraint /source/requirements.lock /source \
    && useradd --create-home --uid 1000 heterocell \
    && install --directory --owner heterocell /home/heterocell/.cache
USER 1000
WORKDIR /home/heterocell
EXPOSE 8000
CMD ["heterocell", "serve", "--host", "0.0.0.0"]
