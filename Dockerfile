FROM python:3.11.17-slim-trixie AS build
RUN pip install --no-cache-dir uv==0.13.17
COPY . /source
WORKDIR /source
RUN UV_PROJECT_ENVIRONMENT=/opt/checkrein uv sync --locked --no-dev --extra anthropic --extra clickhouse --extra sign-in --no-editable --compile-bytecode --no-cache

FROM python:3.11.17-slim-trixie
RUN useradd --create-home --uid 1000 checkrein && install -d -o checkrein /data
COPY --from=build /opt/checkrein /opt/checkrein
ENV PATH=/opt/checkrein/bin:$PATH CHECKREIN_HOME=/data/workspace
USER checkrein
WORKDIR /data
VOLUME /data
EXPOSE 4317 4318 8501
HEALTHCHECK CMD ["python", "-m", "checkrein.server.health_check"]
ENTRYPOINT ["checkrein"]
CMD ["serve", "--host", "0.0.0.0"]
